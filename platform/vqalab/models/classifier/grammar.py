"""Part-of-speech rules: which words are visual concepts, and which one a question asks about."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
from textblob.en.inflect import singularize
from textblob.en.taggers import PatternTagger

from vqalab.data.question_types import prefix_length
from vqalab.data.text import NUMBER_WORDS, STOP_WORDS
from vqalab.data.tokens import Sequences, Tokens

Role = Literal["object", "attribute", "participle", "other"]

_IMAGE_WORDS = frozenset({"picture", "photo", "photograph", "image", "scene", "pic"})
# These nouns speak of the question or the image itself, and of nothing to be seen in it.
_ABSTRACT = _IMAGE_WORDS | {
    "color", "colour", "shape", "kind", "type", "sort", "number", "name", "object", "thing", "item",
}  # fmt: skip
_NOT_VISIBLE = _ABSTRACT | {"many"}
_ZERO_ANSWERS = (["0"], ["zero"], ["none"])
_DIGITS = {word: str(number) for number, word in enumerate(NUMBER_WORDS)}
# The tagger sees each word alone, and takes several of these verbs for nouns.
_FUNCTION_WORDS = STOP_WORDS | {
    "yes", "no", "visible", "shown", "pictured", "seen", "present", "show", "shows", "showing",
    "look", "looks", "appear", "appears", "seem", "seems", "depict", "depicts", "count",
}  # fmt: skip
_YES_NO_OPENINGS = frozenset({
    "is", "are", "was", "were", "do", "does", "did", "has", "have", "can", "could", "will", "would",
})  # fmt: skip


@lru_cache(maxsize=2**17)
def role_of(word: str) -> Role:
    """Return what a word can name, judging by its part of speech out of context."""
    if word.isdecimal() or word in _DIGITS:
        return "attribute"
    if word in _FUNCTION_WORDS:
        return "other"
    tag = PatternTagger().tag(word, tokenize=False)[0][1]
    if tag.startswith("NN"):
        return "object"
    if tag.startswith("JJ") or tag == "CD":
        return "attribute"
    return "participle" if tag in ("VBG", "VBN") else "other"


@lru_cache(maxsize=2**17)
def concept_of(word: str) -> str:
    """Return one name for "dog" and "dogs", or "two" and "2". "Shorts" stays "shorts"."""
    if role_of(word) == "object" and PatternTagger().tag(word, tokenize=False)[0][1] == "NNS":
        singular = singularize(word)
        return singular if singular and role_of(singular) == "object" else word
    return _DIGITS.get(word, word)


def asked_about(question: Sequence[str]) -> range:
    """Return the positions of a question's last noun phrase or adjective, after its prefix."""
    start = prefix_length(question)
    positions = [
        position
        for position in range(start, len(question))
        if role_of(question[position]) != "other" and question[position] not in _IMAGE_WORDS
    ]
    if not positions:
        return range(max(start, len(question) - 1), len(question))
    first = last = positions[-1]
    if role_of(question[last]) == "object":
        while first - 1 in positions and role_of(question[first - 1]) != "participle":
            first -= 1
    return range(first, last + 1)


def content_words(question: Sequence[str]) -> list[str]:
    """Return the nouns, adjectives and participles that name something visible, in order."""
    return [word for word in question if role_of(word) != "other" and word not in _NOT_VISIBLE]


def absent_concepts(question: Sequence[str], answer: Sequence[str]) -> set[str]:
    """Return the one concept that an answer of no or 0 denies.

    The set is empty where that is unclear: a no to "a red car" may deny either word.
    """
    if list(answer) == ["no"]:
        denied = [question[position] for position in asked_about(question)]
    elif list(answer) in _ZERO_ANSWERS:
        denied = content_words(question)
    else:
        return set()
    denied = [word for word in denied if role_of(word) in ("object", "attribute")]
    return {concept_of(denied[0])} - _ABSTRACT if len(denied) == 1 else set()


def visible_concepts(question: Sequence[str], answer: Sequence[str]) -> set[str]:
    """Return the concepts that a question and its answer show to be in the image."""
    if list(answer) in _ZERO_ANSWERS:
        return {"0"}
    denied = asked_about(question) if list(answer) == ["no"] else range(0)
    named = {
        concept_of(word)
        for position, word in enumerate(question)
        if position not in denied and role_of(word) in ("object", "attribute")
    }
    # Whatever its part of speech, an answer such as "skiing" is something to recognise.
    answered = {concept_of(word) for word in answer if word not in _FUNCTION_WORDS}
    return (named - _ABSTRACT) | answered


def extract_words(tokens: Tokens) -> Sequences:
    """Return the words that each question would ask about if it were yes/no. This is GVQA's CE."""
    questions = (tokens.full[row] for row in range(len(tokens.full)))
    return Sequences.of(
        [ids[position] for position in asked_about([tokens.words[i] for i in ids])]
        for ids in questions
    )


def layout(question: Sequence[str]) -> list[str]:
    """Return NMN's layout: the two opening words, and two words to find. An absent one is ""."""
    is_yes_no = bool(question) and question[0] in _YES_NO_OPENINGS
    to_find = content_words(question)[: 2 if is_yes_no else 1]
    return [*question, "", ""][:2] + [*to_find, "", ""][:2]


def layout_ids(tokens: Tokens, vocabulary: Mapping[str, int]) -> np.ndarray:
    """Return the layouts [questions, 4] as ids in `vocabulary`, preferring each word's concept."""

    def word_id(word: str) -> int:
        return vocabulary.get(concept_of(word), vocabulary.get(word, 0)) if word else 0

    questions = ([tokens.words[i] for i in tokens.full[row]] for row in range(len(tokens.full)))
    return np.array([[word_id(word) for word in layout(question)] for question in questions])
