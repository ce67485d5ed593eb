"""Normalise answers as the official VQA evaluator does, quirks included."""

import re
from functools import lru_cache

from vqalab.data.text import NUMBER_WORDS

_MARKS = ';/[]"{}()=+\\_-><@`,?!'
# The evaluator runs on Python 2, where \d matches ASCII digits alone.
_COMMA_IN_NUMBER = re.compile(r"[0-9],[0-9]")
_FULL_STOP = re.compile(r"\.(?![0-9])")
_FULL_STOPS_REMOVED = 32  # The evaluator passes a flag where the count belongs.
_DIGITS = {word: str(number) for number, word in enumerate(NUMBER_WORDS)} | {"none": "0"}
_ARTICLES = frozenset({"a", "an", "the"})

_STEMS_BY_ENDING = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were "
    "wo would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it someone something there they where who you",
    "'ll": "how it somebody someone something they what who why you",
    "'re": "there they what why you",
    "'s": "he how somebody someone that there what when where who why",
    "n't've": "could had might should would",
    "'d've": "he it she somebody someone something there they we who you y'all",
}
_IRREGULAR = ("ma'am", "o'clock", "'twas", "y'all", "y'all'll", "'ow's'at")


def _contractions() -> dict[str, str]:
    """Map each spelling with one apostrophe left out to its whole contraction."""
    whole = [stem + end for end, stems in _STEMS_BY_ENDING.items() for stem in stems.split()]
    table = {
        word[:index] + word[index + 1 :]: word
        for word in (*whole, *_IRREGULAR)
        for index, letter in enumerate(word)
        if letter == "'"
    }
    return table | {"somebody'd": "somebodyd"}  # The evaluator has this one backwards.


_CONTRACTIONS = _contractions()


def trim(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


@lru_cache(maxsize=2**18)
def without_punctuation(answer: str) -> str:
    """Replace each mark by a space, or delete it beside a space or in a text such as "1,000"."""
    holds_number, text = _COMMA_IN_NUMBER.search(answer), answer
    for mark in _MARKS:
        if mark in text:
            deleted = holds_number or f"{mark} " in answer or f" {mark}" in answer
            text = text.replace(mark, "" if deleted else " ")
    return _FULL_STOP.sub("", text, count=_FULL_STOPS_REMOVED)


@lru_cache(maxsize=2**18)
def normalize(answer: str) -> str:
    """Lower the case, drop punctuation and articles, and unify numbers and contractions."""
    words = (_DIGITS.get(w, w) for w in without_punctuation(trim(answer)).lower().split())
    return " ".join(_CONTRACTIONS.get(word, word) for word in words if word not in _ARTICLES)
