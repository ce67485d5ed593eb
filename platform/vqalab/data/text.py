"""Words of questions and answers."""

import re
from functools import lru_cache

_TOKEN = re.compile(r"'s\b|\w+")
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


def words(text: str) -> list[str]:
    return _TOKEN.findall(text.lower().replace("’", "'"))


def clean_answer(answer: str) -> str:
    """Lower case, single spaces and no closing full stop, as VQA's own answers are written."""
    return _cached(answer) if len(answer) <= _LONGEST_CACHED else _cleaned(answer)


def _cleaned(answer: str) -> str:
    cleaned = " ".join(answer.lower().split())
    return cleaned.rstrip(". ") or cleaned


_cached = lru_cache(maxsize=2**17)(_cleaned)
