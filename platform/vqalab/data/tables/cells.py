"""A table's values as texts, ids and lists."""

import ast
import datetime
import json
import math
import re
from typing import Any

from vqalab.errors import shortened

MAX_TEXT_LENGTH = 50_000
TEXT_LIST_OPENINGS = ("['", '["')
"""How a list of texts begins, where it was saved as one text."""
# NumPy prints an array without commas. Python would join neighbouring strings into one.
_NUMPY_TEXTS = re.compile(r"""\[(?:\s*(?:'[^']*'|"[^"]*")){2,}\s*\]""")
_NUMPY_GAP = re.compile(r"}\s+{")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_BRACKETS = (("(", ")"), ("[", "]"), ("{", "}"))


class Cell(str):
    """Text from a sheet or a CSV file, which have no lists, so that it may stand for one."""

    __slots__ = ()


class CsvCell(Cell):
    """It may also stand for a number or a truth value."""

    __slots__ = ()


def is_blank(value: Any) -> bool:
    is_nan = isinstance(value, float) and math.isnan(value)
    return value is None or is_nan or (isinstance(value, str | list) and not value)


def as_text(value: Any, column: str) -> str:
    if isinstance(value, str):
        if len(value) > MAX_TEXT_LENGTH:
            raise ValueError(f"'{column}' is longer than {MAX_TEXT_LENGTH:,} characters")
        return value.strip().encode().decode()  # refuses half of a surrogate pair
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)
    raise ValueError(f"'{column}' must be text or a number, not {_kind_of(value)}")


def as_id(value: Any, column: str) -> str:
    id = as_text(value, column)
    return id.removesuffix(".0") if id[:-2].isdecimal() else id  # as pandas saves whole numbers


def as_texts(value: Any, column: str) -> list[str]:
    """A list, or one text that spells a JSON or Python list or joins texts by `|`."""
    if isinstance(value, str):
        text = as_text(value, column)
        value = parsed(text, column) if text.startswith("[") else split_at_bars(text)
    return [as_text(item, column) for item in (value if isinstance(value, list) else [value])]


def split_at_bars(text: str) -> list[str]:
    """A bar inside brackets, as in P(A|B), or around the text, as in |x|, separates nothing."""
    if len(pieces := text.split("|")) == 1:
        return pieces
    is_bracketed = any(p.count(left) != p.count(right) for p in pieces for left, right in _BRACKETS)
    return [text] if is_bracketed or (text.startswith("|") and text.endswith("|")) else pieces


def parsed(text: str, column: str) -> Any:
    """The list or object that `text` spells, as JSON, Python or NumPy print them."""
    if _NUMPY_TEXTS.fullmatch(text):
        return [single or double for single, double in _QUOTED.findall(text)]
    for parse in (json.loads, lambda text: ast.literal_eval(_NUMPY_GAP.sub("}, {", text))):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise ValueError(
        f"""'{column}' holds {shortened(text)!r}, which is not a list such as ["a", "b"] or a|b"""
    )


def column_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def _kind_of(value: Any) -> str:
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return "a date or time; give the column the type Text"
    if isinstance(value, dict):
        return "an object"
    return "a list" if isinstance(value, list | tuple | set) else "binary data"
