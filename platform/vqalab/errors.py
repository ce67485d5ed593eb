"""The errors that users see without a traceback, and helpers for wording their messages."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_SHOWN_PROBLEMS = 20
_SHOWN_NAMES = 5
_SHOWN_CHOICES = 40
_SHOWN_CHARACTERS = 80
_LONG_WORD = re.compile(r"(\S{300})\S{20,}")


class InputError(Exception):
    """A study file, dataset or option is wrong. The message says where, and why.

    The command line prints the message without a traceback. A family may raise it too, to refuse
    settings or data that it cannot use. A cell that fails while it trains raises nothing; it is
    listed in `Results.failures`.

    Example:
        >>> try:
        ...     results = vqalab.run("study.yaml", set=["train.epochs=0"])
        ... except vqalab.InputError as error:
        ...     print(error)
    """

    def __str__(self) -> str:
        return without_long_values(super().__str__())

    @classmethod
    def raise_for(cls, problems: Sequence[str], advice: str | None = None) -> None:
        """Raise one error that lists all problems, so that fixing them takes one round.

        Args:
            problems: A line for each problem. If there are none, nothing is raised.
            advice: A last line that says what to do about them.
        """
        if not problems:
            return
        lines = list(problems[:_SHOWN_PROBLEMS])
        if len(problems) > _SHOWN_PROBLEMS:
            lines.append(f"… and {len(problems) - _SHOWN_PROBLEMS:,} more")
        raise cls("\n".join([*lines, advice] if advice else lines))


class PermanentError(Exception):
    """A stage failed in a way that its settings decide, so trying again would change nothing."""


def shortened(value: str, most: int = _SHOWN_CHARACTERS) -> str:
    """Return a user's value, cut to a length that a message can quote."""
    return value if len(value) <= most else f"{value[:most]}…"


def without_long_values(message: str) -> str:
    """Cut a message's overlong words and lines, which may come from a path or a library."""
    lines = (_LONG_WORD.sub(r"\1…", line) for line in message.split("\n"))
    return "\n".join(f"{line[:1000]}…{line[-200:]}" if len(line) > 1500 else line for line in lines)


def first_line(error: Exception) -> str:
    """Return the start of a library's message, to quote as a cause."""
    return str(error).strip().partition("\n")[0][:300]


def named(names: Sequence[str], most: int = _SHOWN_NAMES) -> str:
    """Return the first few names and a count of the rest, as in "a, b and 3 more"."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return f"{', '.join(map(shortened, names[:most]))}{more}"


def nearest_hint(word: str, valid: Iterable[str]) -> str:
    """Return a hint that names the nearest valid word, or all of them when none is near."""
    choices = sorted(map(shortened, valid))
    if near := get_close_matches(shortened(word).lower(), choices, n=1):
        return f"did you mean '{near[0]}'?"
    more = ", …" if len(choices) > _SHOWN_CHOICES else ""
    return f"choose from {', '.join(choices[:_SHOWN_CHOICES])}{more}"


class BatchTooLargeError(Exception):
    """A group of workers ran out of GPU memory, and should start again with smaller passes."""
