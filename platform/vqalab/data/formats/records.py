"""Records from a CSV, TSV, JSON, JSON Lines or Parquet file, as people save them."""

import ast
import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vqalab.errors import InputError
from vqalab.store.files import File

Record = tuple[str, dict[str, Any]]
"""A record's place, such as `line 3`, and its values by column."""

Required = Sequence[Sequence[str]]
"""The columns that a table must have, each by all of its accepted names."""

ID_COLUMNS = ("question_id", "qid", "annot_id", "id")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
# How NumPy prints an array of strings. Python would join the neighbours into one string.
_NUMPY_LIST = re.compile(r"""\[(?:\s*(?:'[^']*'|"[^"]*")){2,}\s*\]""")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")


def read_records(file: File, required: Required, problems: list[str]) -> Iterator[Record]:
    """Column names come in lower case. The header is the first row with all `required` ones."""
    suffix = Path(file.name).suffix.lower()
    if suffix in (".csv", ".tsv", ".txt"):
        records = _delimited(file, required, problems)
    elif suffix in _READERS:
        records = _READERS[suffix](file)
    else:
        raise InputError(
            f"{file}: a table is a .csv, .tsv, .json, .jsonl or .parquet file; save it as one"
        )
    for place, values in records:
        if not isinstance(values, dict):
            raise InputError(f"{file}, {place}: expected an object with {_named(required)}")
        if any(value not in (None, "") for value in values.values()):
            yield place, {column_name(name): value for name, value in values.items()}


def as_text(value: Any, column: str) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if not isinstance(value, str | int | float):
        raise ValueError(f"'{column}' must be text or a number, not a {type(value).__name__}")
    return str(value).strip().encode().decode()  # refuses half of a surrogate pair


def as_id(value: Any, column: str) -> str:
    id = as_text(value, column)
    return id.removesuffix(".0") if id[:-2].isdecimal() else id  # as pandas saves whole numbers


def as_texts(value: Any, column: str, lone_separators: str = "") -> list[str]:
    """A list, or one cell that holds a JSON or Python list or texts joined by `|`."""
    if isinstance(value, str):
        value = _list_in_cell(value.strip(), column, lone_separators)
    items = value if isinstance(value, list) else [value]
    # VQA's own records wrap each answer in an object.
    items = [item.get("answer", item) if isinstance(item, dict) else item for item in items]
    return [as_text(item, column) for item in items]


def _list_in_cell(cell: str, column: str, lone_separators: str) -> Any:
    if _NUMPY_LIST.fullmatch(cell):
        return [single or double for single, double in _QUOTED.findall(cell)]
    if cell.startswith("["):
        for parse in (json.loads, ast.literal_eval):
            try:
                return parse(cell)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
        raise ValueError(f"""'{column}' is not a list such as ["a", "b"] or a|b""")
    if "|" not in cell and any(mark in cell for mark in lone_separators):
        raise ValueError(
            f"'{column}' holds {cell[:60]!r}, which may be one answer or several; "
            """write a|b or ["a", "b"]"""
        )
    return cell.split("|")


def column_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def _delimited(file: File, required: Required, problems: list[str]) -> Iterator[Record]:
    text = file.read_text()
    separator, header_row = _find_header(file, text, required)
    reader = _csv_reader(text, separator, strict=True)
    line = 1
    try:
        header = [column_name(cell) for cell in next(islice(reader, header_row, None))]
        if twice := [name for name in header if name and header.count(name) > 1]:
            raise InputError(f"{file}, line {reader.line_num}: two columns are named '{twice[0]}'")
        line = reader.line_num + 1
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                problems.append(
                    f"{file}, line {line}: {len(cells)} values under {len(header)} columns; "
                    f"put quotes around any value that holds {separator!r}"
                )
            elif [column_name(cell) for cell in cells] != header:  # joined files repeat it
                yield f"line {line}", dict(zip(header, cells, strict=False))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {line}: {error}; check its quotes") from None


def _csv_reader(text: str, separator: str, *, strict: bool = False) -> Any:
    stream = io.StringIO(text, newline="")
    return csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(file: File, text: str, required: Required) -> tuple[str, int]:
    opening = text[: csv.field_size_limit()]
    for separator in _SEPARATORS:
        for number, row in enumerate(islice(_csv_reader(opening, separator), _HEADER_WITHIN_ROWS)):
            names = {column_name(cell) for cell in row}
            if all(names.intersection(column) for column in required):
                return separator, number
    first_line = opening.strip().partition("\n")[0].strip()[:100]
    raise InputError(
        f"{file}: no header row with the columns {_named(required)}; the file begins {first_line!r}"
    )


def _named(required: Required) -> str:
    return " and ".join(" or ".join(column) for column in required)


def _parsed(text: str, file: File, first_line: int = 1, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        hint = "; with a record on each line, name it .jsonl" * (error.msg == "Extra data")
        raise InputError(f"{file}, line {line}: not valid JSON: {error.msg}{hint}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{file}, line {first_line}: a value is too deep or long") from None


def _json_lines(file: File) -> Iterator[Record]:
    with file.open_text() as stream:
        for number, line in enumerate(stream, 1):
            if line.strip():
                yield f"line {number}", _parsed(line.strip(), file, number)


class _Pairs(dict[str, Any]):
    """A JSON object that remembers a repeated key, which `json` would drop in silence."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs if len(pairs) > len(self) else self.items()


def _json(file: File) -> Iterator[Record]:
    """A list of records, an object that wraps one, or an object from ids to records or texts."""
    content = _parsed(file.read_text(), file, object_pairs_hook=_Pairs)
    if isinstance(content, _Pairs):
        lists = [
            v for v in content.values() if isinstance(v, list) and v and isinstance(v[0], dict)
        ]
        if len(lists) != 1:
            return ((f"id {id}", _keyed(id, value)) for id, value in content.pairs)
        content = lists[0]
    if not isinstance(content, list):
        raise InputError(f"{file}: expected a list of records")
    return ((f"record {number}", values) for number, values in enumerate(content, 1))


def _keyed(id: str, value: Any) -> dict[str, Any]:
    if isinstance(value, list) and len(value) == 1:  # as pycocoevalcap takes its candidates
        (value,) = value
    return (value if isinstance(value, dict) else {"text": value}) | {"id": id}


def _parquet(file: File) -> Iterator[Record]:
    try:
        with file.open() as stream:
            rows = (
                row for batch in pq.ParquetFile(stream).iter_batches() for row in batch.to_pylist()
            )
            yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except pa.ArrowException as error:
        raise InputError(f"{file}: {error}") from None


_READERS: dict[str, Callable[[File], Iterator[Record]]] = {
    ".json": _json,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".parquet": _parquet,
}
