"""The file that `vqalab predict` writes, and the journal from which it resumes.

Each answer has a fingerprint of the bundle and of all that the bundle was given. An answer is used
again only where that still fits, so no file mixes two models, or two versions of a question.
"""

import csv
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vqalab.bundles.batches import TableQuestion
from vqalab.bundles.replies import Reply
from vqalab.errors import InputError
from vqalab.store.keys import key_of
from vqalab.store.paths import replacing

_SUFFIXES = (".jsonl", ".json", ".csv", ".parquet")
_REPLY_COLUMNS = ("answer", "choice", "explanation", "confidence")
Answers = dict[str, dict[str, Any]]
"""The columns that a model gave for each question, by fingerprint."""


def fingerprint(bundle_digest: str, question: TableQuestion) -> str:
    id, image, fields = question
    # The letter keeps a spreadsheet from reading it as a number.
    return "f" + key_of([bundle_digest, id, image[1:], dict(fields)])[:15]


def answer_columns(question: TableQuestion, reply: Reply) -> dict[str, Any]:
    """Return what the file keeps of a reply. A choice that was not made is blank, and wrong."""
    unmade = {"choice": ""} if question.fields.choices else {}
    return unmade | {name: reply[name] for name in _REPLY_COLUMNS if name in reply}


def answer_table(questions: pa.Table, fingerprints: Sequence[str], answers: Answers) -> pa.Table:
    """Return the file's rows, in the order of the questions."""
    table = questions.select(["id", "image", "question"])
    for name in _REPLY_COLUMNS:
        values = [answers[key].get(name) for key in fingerprints]
        if any(value is not None for value in values):
            table = table.append_column(name, pa.array(values))
    return table.append_column("fingerprint", pa.array(fingerprints))


class AnswerFile:
    """A file of answers. It appears once all are there, and until then they go to a journal."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _SUFFIXES:
            raise InputError(f"{path}: --out must end in one of {', '.join(_SUFFIXES)}")
        existing = next(folder for folder in path.parents if folder.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise InputError(f"{path}: {existing} is not a folder that you can write to")
        self._path, self._suffix = path, path.suffix.lower()
        self._journal = path.with_name(f"{path.name}.partial")

    def earlier(self, fingerprints: Sequence[str]) -> Answers:
        """Return the answers that earlier calls left. Refuse to replace a file of any others."""
        wanted, answers = set(fingerprints), {}
        if self._path.exists():
            with suppress(ValueError, KeyError, TypeError, csv.Error, IsADirectoryError):
                answers = {row["fingerprint"]: row for row in self._read()}
            if not answers or not wanted.issuperset(answers):
                raise InputError(
                    f"{self._path}: already exists, and holds something other than this bundle's "
                    "answers to these questions; name a new file"
                )
        if self._journal.exists():
            for line in self._journal.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # A kill may have cut a line short.
                    answers |= json.loads(line)
        return {key: answers[key] for key in wanted.intersection(answers)}

    def add(self, answers: Answers) -> None:
        """Add a batch to the journal, on a new line even if the last one was cut short."""
        self._journal.parent.mkdir(parents=True, exist_ok=True)
        with self._journal.open("a", encoding="utf-8") as stream:
            stream.write(f"\n{json.dumps(answers)}")

    def finish(self, table: pa.Table) -> None:
        """Write the whole file in one step, and remove the journal."""
        with replacing(self._path) as partial:
            if self._suffix == ".parquet":
                pq.write_table(table, partial)
            else:
                with partial.open("w", encoding="utf-8", newline="") as stream:
                    self._write_text(table, stream)
        self._journal.unlink(missing_ok=True)

    def _write_text(self, table: pa.Table, stream: Any) -> None:
        rows = table.to_pylist()
        if self._suffix == ".csv":
            writer = csv.DictWriter(stream, table.column_names)
            writer.writeheader()
            writer.writerows(rows)
        elif self._suffix == ".json":
            json.dump(rows, stream, ensure_ascii=False, indent=1)
        else:
            stream.writelines(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows)

    def _read(self) -> Iterable[dict[str, Any]]:
        if self._suffix == ".parquet":
            with pq.ParquetFile(self._path) as file:
                return file.read().to_pylist()
        with self._path.open(encoding="utf-8-sig", newline="") as stream:
            if self._suffix == ".json":
                return json.load(stream)
            if self._suffix == ".jsonl":
                return [json.loads(line) for line in stream if line.strip()]
            rows: list[dict[str, Any]] = list(csv.DictReader(stream))
        for row in rows:
            row["confidence"] = float(row["confidence"]) if row.get("confidence") else None
        return rows
