"""Question and answer types, as the VQA dataset defines them (Antol et al., 2015)."""

from collections.abc import Sequence

from vqalab.data.text import NUMBER_WORDS, words

NO_TYPE = "none of the above"
YES_NO, NUMBER, OTHER = "yes/no", "number", "other"
BINARY = ("yes", "no")

QUESTION_TYPES = frozenset({
    "are", "are the", "are there", "are there any", "are these", "are they", "can you", "could",
    "do", "do you", "does the", "does this", "has", "how", "how many", "how many people are",
    "how many people are in", "is", "is he", "is it", "is that a", "is the", "is the man",
    "is the person", "is the woman", "is there", "is there a", "is this", "is this a",
    "is this an", "is this person", "was", "what", "what animal is", "what are", "what are the",
    "what brand", "what color", "what color are the", "what color is", "what color is the",
    "what does the", "what is", "what is in the", "what is on the", "what is the",
    "what is the color of the", "what is the man", "what is the name", "what is the person",
    "what is the woman", "what is this", "what kind of", "what number is", "what room is",
    "what sport is", "what time", "what type of", "where are the", "where is the", "which",
    "who is", "why", "why is the",
})  # fmt: skip
_MAX_PREFIX_WORDS = max(len(prefix.split()) for prefix in QUESTION_TYPES)


def prefix_length(question: Sequence[str]) -> int:
    """Return how many of a question's opening words make up its type."""
    lengths = range(min(_MAX_PREFIX_WORDS, len(question)), 0, -1)
    return next((n for n in lengths if " ".join(question[:n]) in QUESTION_TYPES), 0)


def question_type_of(question: str) -> str:
    """Return the longest of `QUESTION_TYPES` that the question begins with, or `NO_TYPE`."""
    question_words = words(question)
    return " ".join(question_words[: prefix_length(question_words)]) or NO_TYPE


def answer_type_of(answer: str) -> str:
    """Return `YES_NO`, `NUMBER` or `OTHER` for a cleaned answer."""
    if answer in BINARY:
        return YES_NO
    is_number = answer in NUMBER_WORDS or answer.replace(",", "").replace(".", "", 1).isdecimal()
    return NUMBER if is_number else OTHER
