"""Words of questions and answers."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import regex

_TOKEN = re.compile(r"'s\b|\w+")
_MARK = regex.compile(r"\p{M}")
_MARKED_TOKEN = regex.compile(r"'s\b|[\p{L}\p{N}_][\p{L}\p{N}_\p{M}]*")
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0")
_MOST_FOREIGN = 0.3
_LONGEST_CACHED = 32  # longer answers rarely repeat, and would fill a server's memory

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
# Those that are no common word of another language.
_ENGLISH = STOP_WORDS - {
    "a", "an", "i", "me", "he", "s", "t", "am", "do", "was", "will", "in", "on", "as", "so", "to",
    "by", "her",
}  # fmt: skip


def words(text: str) -> list[str]:
    """A word keeps its combining marks, which in many scripts are its vowels."""
    text = text.lower().replace("’", "'")
    if text.isascii() or not _MARK.search(text):
        return _TOKEN.findall(text)
    return _MARKED_TOKEN.findall(unicodedata.normalize("NFC", text))


def foreign_share(questions: Sequence[str]) -> float | None:
    """The share without any common English word, if that is more than English questions have."""
    share = sum(_ENGLISH.isdisjoint(words(text)) for text in questions) / max(len(questions), 1)
    return share if share > _MOST_FOREIGN else None


def as_json_would_hold(text: str) -> str:
    """A spreadsheet writes `2.0` for the number 2, and `TRUE` for true, which is read as yes."""
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    return {"TRUE": "yes", "FALSE": "no"}.get(text, text)


def comparable(text: str) -> str:
    """Equal for texts that differ only in letter case, or as `2.0` and `TRUE` do from 2 and yes."""
    return as_json_would_hold(text.upper()).casefold()


def clean_answer(answer: str) -> str:
    """Lower case, single spaces and no closing full stop, as VQA's own answers are written."""
    return _cached(answer) if len(answer) <= _LONGEST_CACHED else _cleaned(answer)


def _cleaned(answer: str) -> str:
    cleaned = " ".join(answer.lower().split())
    return cleaned.rstrip(". ") or cleaned


_cached = lru_cache(maxsize=2**17)(_cleaned)
