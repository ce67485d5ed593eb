"""Records from a CSV, TSV, JSON, JSON Lines or Parquet file, as people save them."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vqalab.errors import InputError
from vqalab.store.files import File

Record = tuple[str, dict[str, Any]]
"""A record's place, such as `line 3`, and its values by column."""

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 50


def read_records(file: File, required: Collection[str]) -> Iterator[Record]:
    """Column names come in lower case. The header is the first row with all `required` ones."""
    suffix = Path(file.name).suffix.lower()
    if suffix in (".csv", ".tsv", ".txt"):
        records = _delimited(file, required)
    elif suffix in _READERS:
        records = _READERS[suffix](file)
    else:
        raise InputError(
            f"{file}: a table is a .csv, .tsv, .json, .jsonl or .parquet file; save it as one"
        )
    for place, values in records:
        if not isinstance(values, dict):
            raise InputError(f"{file}, {place}: expected an object with {', '.join(required)}")
        if any(value not in (None, "") for value in values.values()):
            yield place, {_column_name(name): value for name, value in values.items()}


def _column_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def _delimited(file: File, required: Collection[str]) -> Iterator[Record]:
    text = file.read_text()
    separator, header_row = _find_header(file, text, required)
    reader = _csv_reader(text, separator, strict=True)
    line = 1
    try:
        header = [_column_name(cell) for cell in next(islice(reader, header_row, None))]
        if twice := [name for name in header if name and header.count(name) > 1]:
            raise InputError(f"{file}, line {reader.line_num}: two columns are named '{twice[0]}'")
        line = reader.line_num + 1
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise InputError(
                    f"{file}, line {line}: {len(cells)} values under {len(header)} columns; "
                    f"put quotes around any value that holds {separator!r}"
                )
            if [_column_name(cell) for cell in cells] != header:  # joined files repeat it
                yield f"line {line}", dict(zip(header, cells, strict=False))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {line}: {error}; check its quotes") from None


def _csv_reader(text: str, separator: str, *, strict: bool = False) -> Any:
    stream = io.StringIO(text, newline="")
    return csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(file: File, text: str, required: Collection[str]) -> tuple[str, int]:
    opening = text[: csv.field_size_limit()]
    for separator in _SEPARATORS:
        for number, row in enumerate(islice(_csv_reader(opening, separator), _HEADER_WITHIN_ROWS)):
            if {_column_name(cell) for cell in row} >= set(required):
                return separator, number
    first_line = opening.strip().partition("\n")[0].strip()[:100]
    raise InputError(
        f"{file}: no header row with the columns {' and '.join(required)}; "
        f"the file begins {first_line!r}"
    )


def _parsed(text: str, file: File, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{file}, line {line}: not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{file}, line {first_line}: a value is too deep or long") from None


def _json_lines(file: File) -> Iterator[Record]:
    with file.open_text() as stream:
        for number, line in enumerate(stream, 1):
            if line.strip():
                yield f"line {number}", _parsed(line.strip(), file, number)


def _json(file: File) -> Iterator[Record]:
    content = _parsed(file.read_text(), file)
    if isinstance(content, dict):
        lists = [value for value in content.values() if isinstance(value, list)]
        content = lists[0] if len(lists) == 1 else None
    if not isinstance(content, list):
        raise InputError(f"{file}: expected a list of records")
    return ((f"record {number}", values) for number, values in enumerate(content, 1))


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
