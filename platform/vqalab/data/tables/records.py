"""Read records from a CSV, JSON, Parquet or Arrow file or a spreadsheet, as people save them."""

import csv
import io
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vqalab.data.tables.cells import CsvText, SheetText, column_name, is_blank
from vqalab.errors import InputError, shortened
from vqalab.store.files import File, require_bounded

Record = tuple[str, dict[str, Any]]
"""A record is its place in the file, such as `line 3`, and its values by column."""

HeaderNames = Sequence[Sequence[str]]
"""These columns mark a table's header row. Each is given as all of its accepted names."""

_DELIMITED, _SHEETS = (".csv", ".tsv", ".txt"), (".xlsx", ".xlsm", ".xls", ".ods")
_JSON_LINES, _ARROW = (".jsonl", ".ndjson"), (".parquet", ".arrow", ".feather")
SUFFIXES = (".csv", ".tsv", ".json", *_JSON_LINES, *_ARROW, *_SHEETS)
_ARROW_FILE_OPENING = b"ARROW1"
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS, _HEADER_WITHIN_CHARACTERS = 50, 2**17
_BATCH_ROWS, _BUFFER_BYTES = 64, 2**20  # These are small, since a row may hold an image.

csv.field_size_limit(2**27)  # One value may hold an image in base64.
_cached_column_name = lru_cache(maxsize=4096)(column_name)


def read_records(file: File, required: HeaderNames, problems: list[str]) -> Iterator[Record]:
    """Yield a file's records, with normalised column names and without the blank records.

    The header is the first row that has all `required` columns. A bad line that does not stop the
    reading is added to `problems`.
    """
    suffix = Path(file.name).suffix.lower()
    if is_delimited(file):
        records = _read_delimited(file, required, problems)
    elif suffix in _SHEETS:
        records = _read_spreadsheet(file, required)
    elif suffix == ".json":
        records = _read_json(file, required)
    elif suffix in _JSON_LINES:
        records = _read_json_lines(file)
    elif suffix in _ARROW:
        records = _read_arrow(file, _parquet_batches if suffix == ".parquet" else _ipc_batches)
    else:
        raise InputError(f"{file}: a table's name ends in {', '.join(SUFFIXES)}; save it as one")
    for place, values in records:
        if not isinstance(values, dict):
            raise InputError(
                f"{file}, {place}: expected an object with {_describe_header(required)}"
            )
        if not all(map(is_blank, values.values())):
            yield place, {_cached_column_name(name): value for name, value in values.items()}


def is_delimited(file: File) -> bool:
    """Whether a file is CSV or the like, whose values have no types."""
    return file.name.lower().endswith(_DELIMITED)


def _read_delimited(file: File, required: HeaderNames, problems: list[str]) -> Iterator[Record]:
    with file.open_text() as stream:
        opening = stream.read(_HEADER_WITHIN_CHARACTERS)
    for separator in _SEPARATORS:
        rows = _csv_reader(io.StringIO(opening, newline=""), separator)
        if (header_row := _find_header_row(rows, required)) is not None:
            break
    else:
        first_line = opening.strip().partition("\n")[0].strip()
        raise _no_header_error(file, required, f"the file begins {shortened(first_line)!r}")
    with file.open_text() as stream:
        reader, line = _csv_reader(stream, separator, strict=True), 1
        try:
            names = next(islice(reader, header_row, None))
            header = _parse_header(names, f"{file}, line {reader.line_num}")
            line = reader.line_num + 1
            for row in reader:
                cells = [CsvText(cell.strip()) for cell in row]
                if any(cells[len(header) :]):
                    problems.append(
                        f"{file}, line {line}: {len(cells)} values under {len(header)} columns; "
                        f"put quotes around any value that holds {separator!r}"
                    )
                elif not _repeats_header(header, cells):
                    yield f"line {line}", dict(zip(header, cells, strict=False))
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{file}, line {line}: {error}; check its quotes") from None


def _csv_reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _read_spreadsheet(file: File, required: HeaderNames) -> Iterator[Record]:
    """Yield the records of the one sheet that has the header."""
    sheets = _load_sheets(file)
    starts = {name: _find_header_row(rows, required) for name, rows in sheets.items()}
    tables = [(name, start) for name, start in starts.items() if start is not None]
    if not tables:
        filled = (row for rows in sheets.values() for row in rows if any(row))
        first_row = ", ".join(map(str, next(filled, [])))
        raise _no_header_error(file, required, f"its first row is {shortened(first_row)!r}")
    if len(tables) > 1:
        raise InputError(
            f"{file}: the sheets '{tables[0][0]}' and '{tables[1][0]}' are both tables; save each "
            "as a file of its own"
        )
    name, start = tables[0]
    header = _parse_header(sheets[name][start], f"{file}, row {start + 1}")
    for number, row in enumerate(sheets[name][start + 1 :], start + 2):
        cells = [SheetText(cell.strip()) if isinstance(cell, str) else cell for cell in row]
        if not _repeats_header(header, cells):
            yield f"row {number}", dict(zip(header, cells, strict=False))


def _load_sheets(file: File) -> dict[str, list[list[Any]]]:
    import python_calamine

    content = io.BytesIO(file.read_bytes())
    try:
        if zipfile.is_zipfile(content):
            for entry in zipfile.ZipFile(content).infolist():
                require_bounded(entry, file)
        content.seek(0)
        book = python_calamine.CalamineWorkbook.from_filelike(content)
        sheets = {n: book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names}
        return {name: sheet.to_python(skip_empty_area=False) for name, sheet in sheets.items()}
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{file}: not a readable spreadsheet ({shortened(str(error))})") from None


def _find_header_row(rows: Iterable[Sequence[Any]], required: HeaderNames) -> int | None:
    for number, row in enumerate(islice(rows, _HEADER_WITHIN_ROWS)):
        names = {column_name(str(cell)) for cell in row} - {""}
        # A title such as "Answers" stands alone in its row.
        if len(names) > 1 and all(names.intersection(column) for column in required):
            return number
    return None


def _parse_header(row: Sequence[Any], place: str) -> list[str]:
    header = [column_name(str(cell)) for cell in row]
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{place}: two columns are named '{shortened(twice[0])}'")
    return header


def _repeats_header(header: Sequence[str], cells: Sequence[Any]) -> bool:
    """Whether a row is the header again, as in files that were joined end to end."""
    for name, cell in zip(header, cells, strict=False):
        if len(text := str(cell)) > 2 * len(name) or column_name(text) != name:
            return False
    return True


def _no_header_error(file: File, required: HeaderNames, found: str) -> InputError:
    return InputError(
        f"{file}: no header row with the columns {_describe_header(required)}; {found}. Other "
        "names can be given with `columns`, or for predictions with --id-column"
    )


def _describe_header(required: HeaderNames) -> str:
    return " and ".join(" or ".join(column[:2]) for column in required)


def _parse_json(text: str, file: File, first_line: int = 1, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        hint = "; with a record on each line, name it .jsonl" if error.msg == "Extra data" else ""
        raise InputError(f"{file}, line {line}: not valid JSON: {error.msg}{hint}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{file}, line {first_line}: a value is too deep or long") from None


def _read_json_lines(file: File) -> Iterator[Record]:
    with file.open_text() as stream:
        for number, line in enumerate(stream, 1):
            if line.strip():
                yield f"line {number}", _parse_json(line.strip(), file, number)


class _JsonObject(dict[str, Any]):
    """A JSON object that remembers a repeated key, which `json` would drop in silence."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs if len(pairs) > len(self) else self.items()


def _read_json(file: File, required: HeaderNames) -> Iterator[Record]:
    """Read a list of records, an object that wraps one, or an object from ids to values."""
    content = _parse_json(file.read_text(), file, object_pairs_hook=_JsonObject)
    if isinstance(content, _JsonObject):
        content = _from_pandas(content, required) or content
    if isinstance(content, _JsonObject):
        lists = [value for value in content.values() if _is_record_list(value)]
        if len(lists) != 1:
            return ((f"id {shortened(id)}", _with_id(id, value)) for id, value in content.pairs)
        content = lists[0]
    if not isinstance(content, list):
        raise InputError(f"{file}: expected a list of records")
    return ((f"record {number}", values) for number, values in enumerate(content, 1))


def _is_record_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _from_pandas(content: _JsonObject, required: HeaderNames) -> list[dict[str, Any]] | None:
    """Return the records that pandas' `to_json` wrote, or None if this is not such a file.

    By default it writes an object for each column. With `orient="split"`, the names and the rows
    stand apart.
    """
    names, rows = content.get("columns"), content.get("data")
    if isinstance(names, list) and isinstance(rows, list):
        return [dict(zip(map(str, names), r, strict=False)) for r in rows if isinstance(r, list)]
    is_by_column = all(isinstance(column, dict) for column in content.values())
    if is_by_column and not {*map(column_name, content)}.isdisjoint(required[0]):
        keys = dict.fromkeys(key for column in content.values() for key in column)
        return [{name: column.get(key) for name, column in content.items()} for key in keys]
    return None


def _with_id(id: str, value: Any) -> dict[str, Any]:
    if isinstance(value, list) and len(value) == 1:  # pycocoevalcap's candidates are such lists.
        (value,) = value
    return (value if isinstance(value, dict) else {"text": value}) | {"id": id}


def _read_arrow(file: File, batches: Callable[[Any], Iterable[pa.RecordBatch]]) -> Iterator[Record]:
    try:
        with file.open() as stream:
            rows = (row for batch in batches(stream) for row in _batch_rows(batch))
            for number, row in enumerate(rows, 1):
                yield f"row {number}", row
    except pa.ArrowException as error:
        raise InputError(f"{file}: {error}") from None


def _parquet_batches(stream: Any) -> Iterable[pa.RecordBatch]:
    # Unbuffered, a whole row group would be read at once, and one may hold gigabytes.
    parquet = pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    return parquet.iter_batches(_BATCH_ROWS, use_threads=False)


def _ipc_batches(stream: Any) -> Iterable[pa.RecordBatch]:
    """Read either of Arrow's own formats, the stream or the file."""
    if stream.read(len(_ARROW_FILE_OPENING)) != _ARROW_FILE_OPENING:
        stream.seek(0)
        return pa.ipc.open_stream(stream)
    reader = pa.ipc.open_file(stream)
    return map(reader.get_batch, range(reader.num_record_batches))


def _batch_rows(batch: pa.RecordBatch) -> Iterator[dict[str, Any]]:
    """Yield a batch's rows, with each class's name in place of its number.

    `datasets` stores a class as its number, or −1 for none, and keeps the names in the schema.
    """
    classes = _class_names((batch.schema.metadata or {}).get(b"huggingface", b"{}"))
    for index, field in enumerate(batch.schema):
        if field.type == pa.float32():  # Going by text keeps 0.1 from becoming 0.10000000149.
            batch = batch.set_column(index, field.name, batch[index].cast("string").cast("double"))
    for row in batch.to_pylist():
        for column in classes.keys() & row.keys():
            row[column] = classes[column].get(row[column])
        yield row


@lru_cache(maxsize=1)
def _class_names(metadata: bytes) -> dict[str, dict[int, str]]:
    features = json.loads(metadata).get("info", {}).get("features", {})
    return {
        column: dict(enumerate(feature["names"]))
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
