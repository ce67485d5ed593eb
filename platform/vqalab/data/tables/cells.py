"""Convert a table's values to texts, ids and lists."""

import ast
import datetime
import json
import math
import re
from contextlib import suppress
from typing import Any

from vqalab.errors import shortened

MAX_TEXT_LENGTH = 50_000
TEXT_LIST_OPENINGS = ("['", '["')
"""A list of texts that was saved as one text begins with one of these."""
# NumPy prints an array without commas. Python would join neighbouring strings into one.
_NUMPY_TEXTS = re.compile(r"""\[(?:\s*(?:'[^']*'|"[^"]*")){2,}\s*\]""")
_NUMPY_GAP = re.compile(r"}\s+{")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_BRACKETS = (("(", ")"), ("[", "]"), ("{", "}"))


class SheetText(str):
    """Text from a spreadsheet or a CSV file. Those have no lists, so it may stand for one."""

    __slots__ = ()


class CsvText(SheetText):
    """Text from a CSV file, which has no types, so it may also stand for a number or a boolean."""

    __slots__ = ()


def is_blank(value: Any) -> bool:
    """Whether a value is None, NaN, an empty text or an empty list."""
    is_nan = isinstance(value, float) and math.isnan(value)
    return value is None or is_nan or (isinstance(value, str | list) and not value)


def as_text(value: Any, column: str) -> str:
    """Return a single value as text, or raise a `ValueError` that names `column`."""
    if isinstance(value, str):
        if len(value) > MAX_TEXT_LENGTH:
            raise ValueError(f"'{column}' is longer than {MAX_TEXT_LENGTH:,} characters")
        return value.strip().encode().decode()  # Encoding refuses half of a surrogate pair.
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)
    raise ValueError(f"'{column}' must be text or a number, not {_describe_type(value)}")


def as_id(value: Any, column: str) -> str:
    """Return a value as text, without the ".0" with which pandas may save a whole number."""
    id = as_text(value, column)
    return id.removesuffix(".0") if id[:-2].isdecimal() else id


def as_texts(value: Any, column: str) -> list[str]:
    """Return the texts in a list, or in one text that spells a list or joins them by `|`."""
    if isinstance(value, str):
        text = as_text(value, column)
        value = parse_literal(text, column) if text.startswith("[") else split_at_bars(text)
    return [as_text(item, column) for item in as_list(value)]


def as_list(value: Any) -> list[Any]:
    """Return a collection's items, or a single value as the only item."""
    return list(value) if isinstance(value, list | tuple | set) else [value]


def split_at_bars(text: str) -> list[str]:
    """Split at `|`, unless it stands in brackets, as in P(A|B), or around the text, as in |x|."""
    if len(pieces := text.split("|")) == 1:
        return pieces
    is_bracketed = any(p.count(left) != p.count(right) for p in pieces for left, right in _BRACKETS)
    return [text] if is_bracketed or (text.startswith("|") and text.endswith("|")) else pieces


def parse_literal(text: str, column: str) -> Any:
    """Return the list or object that `text` spells, as JSON, Python or NumPy would print it."""
    if _NUMPY_TEXTS.fullmatch(text):
        return [single or double for single, double in _QUOTED.findall(text)]
    for parse in (json.loads, lambda text: ast.literal_eval(_NUMPY_GAP.sub("}, {", text))):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    raise ValueError(
        f"""'{column}' holds {shortened(text)!r}, which is not a list such as ["a", "b"] or a|b"""
    )


def column_name(name: str) -> str:
    """Normalise a column's name, so that "Question ID" becomes `question_id`."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def _describe_type(value: Any) -> str:
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return "a date or time; give the column the type Text"
    if isinstance(value, dict):
        return "an object"
    return "a list" if isinstance(value, list | tuple | set) else "binary data"
