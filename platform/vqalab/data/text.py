"""Splitting questions into words, and cleaning answers."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import regex

_TOKEN = re.compile(r"'s\b|\w+")
_MARK = regex.compile(r"\p{M}")
_MARKED_TOKEN = regex.compile(r"'s\b|[\p{L}\p{N}_][\p{L}\p{N}_\p{M}]*")
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0")
_MAX_FOREIGN_SHARE = 0.3
_MAX_CACHED_LENGTH = 32  # Longer answers rarely repeat, and would fill a server's memory.

NUMBER_WORDS = (
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten",
)  # fmt: skip

STOP_WORDS = frozenset(
    _TOKEN.findall(
        """
        a an the this that these those some any all each every both other another such
        i me my you your he him his she her it its we us our they them their 's s t there here
        am is are was were be been being do does did have has had can could will would should may
        what which who whom whose where when why how many much
        of in on at to for from by with about as into onto than and or but if so not
        """
    )
)
# These stop words are not common words of another language too.
_ENGLISH_ONLY = STOP_WORDS - {
    "a", "an", "i", "me", "he", "s", "t", "am", "do", "was", "will", "in", "on", "as", "so", "to",
    "by", "her",
}  # fmt: skip


def words(text: str) -> list[str]:
    """Split a text into lower-case words.

    A word keeps its combining marks, which in many scripts are its vowels.
    """
    text = text.lower().replace("’", "'")
    if text.isascii() or not _MARK.search(text):
        return _TOKEN.findall(text)
    return _MARKED_TOKEN.findall(unicodedata.normalize("NFC", text))


def foreign_share(questions: Sequence[str]) -> float | None:
    """Return the share of questions without a common English word, or None if it is normal."""
    foreign = sum(_ENGLISH_ONLY.isdisjoint(words(text)) for text in questions)
    share = foreign / max(len(questions), 1)
    return share if share > _MAX_FOREIGN_SHARE else None


def as_json_would_hold(text: str) -> str:
    """Undo a spreadsheet's spelling of a value: `2.0` becomes 2, and `TRUE` becomes yes."""
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    return {"TRUE": "yes", "FALSE": "no"}.get(text, text)


def comparable(text: str) -> str:
    """Return a form for comparing texts, which ignores letter case and a spreadsheet's spelling."""
    return as_json_would_hold(text.upper()).casefold()


def clean_answer(answer: str) -> str:
    """Write an answer as VQA does: in lower case, with single spaces and no closing full stop."""
    return _clean_cached(answer) if len(answer) <= _MAX_CACHED_LENGTH else _clean(answer)


def _clean(answer: str) -> str:
    cleaned = " ".join(answer.lower().split())
    return cleaned.rstrip(". ") or cleaned


_clean_cached = lru_cache(maxsize=2**17)(_clean)
