"""A user's own table of questions."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from vqalab.data.formats.records import ID_COLUMNS, as_id, as_text, as_texts, read_records
from vqalab.data.schema import Question
from vqalab.errors import InputError, nearest_hint
from vqalab.store.files import File, members

_SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
_REQUIRED = [["image"], ["question"]]
_COLUMNS = {
    *ID_COLUMNS, "image", "question", "answer", "answers", "question_type", "split", "choices",
    "explanations",
}  # fmt: skip
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")


def find_file(path: Path) -> File:
    if path.is_dir():
        raise InputError(f"{path}: format table needs the table's file, not a folder")
    if path.suffix.lower() != ".zip":
        return File(str(path))
    tables = [file for file in members(path) if file.name.lower().endswith(_TABLE_SUFFIXES)]
    if len(tables) != 1:
        raise InputError(f"{path}: expected one table in this zip, found {len(tables)}")
    return tables[0]


def questions(split: str, files: Mapping[str, File], problems: list[str]) -> Iterator[Question]:
    file = files["table"]
    records = list(read_records(file, _REQUIRED, problems))
    columns = {name for _, values in records for name, value in values.items() if value != ""}
    if records and not (columns & {"answer", "answers"} and columns >= {"image", "question"}):
        raise InputError(
            f"{file}: needs values in the columns image, question, and answer or answers; "
            f"it has them in {', '.join(sorted(columns))}"
        )
    id_column = next((name for name in ID_COLUMNS if name in columns), None)
    for number, (place, values) in enumerate(records, 1):
        record = f"{file.name}, {place}"
        try:
            yield Question(
                record=record,
                id=as_id(values.get(id_column), id_column) if id_column else str(number),
                image=_text(values, "image").replace("\\", "/"),
                question=_text(values, "question"),
                answers=_answers(values),
                question_type=_text(values, "question_type").lower(),
                split=_split(values) if "split" in columns else "",
                choices=_texts(values, "choices"),
                explanations=_texts(values, "explanations"),
            )
        except ValueError as error:
            problems.append(f"{record}: {error}")


def ignored_columns(file: File) -> list[str]:
    """Those of the first record, each with the column that it may stand for."""
    _, values = next(read_records(file, _REQUIRED, []), ("", {}))
    return [
        name + "".join(f" (not {near})" for near in get_close_matches(name, _COLUMNS, 1, 0.85))
        for name in values
        if name and name not in _COLUMNS
    ]


def _answers(values: dict[str, Any]) -> list[str]:
    if answers := _texts(values, "answers", lone_separators=",;"):
        return answers
    answer = values.get("answer")
    if isinstance(answer, str) and not answer.startswith(("['", '["')):
        return _texts({"answer": answer.split("|")}, "answer")
    return _texts(values, "answer")


def _split(values: dict[str, Any]) -> str:
    name = _text(values, "split").lower()
    if name not in _SPLITS:
        raise ValueError(f"unknown split '{name}'; {nearest_hint(name, set(_SPLITS.values()))}")
    return _SPLITS[name]


def _text(values: dict[str, Any], column: str) -> str:
    return as_text(values.get(column), column)


def _texts(values: dict[str, Any], column: str, lone_separators: str = "") -> list[str]:
    return [text for text in as_texts(values.get(column), column, lone_separators) if text]
