"""The parts of a split dataset. A stage is keyed by just the columns that it selects."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.schema import OPTIONAL_COLUMNS, count_unresolved_choices
from vqalab.store.artefact import Artefact, Draft
from vqalab.store.keys import key_of
from vqalab.store.stage import Input
from vqalab.store.workspace import Workspace

TRAIN, VAL, CHANGED_VAL, TEST = "train", "val", "val-changed-priors", "test"
UNLABELLED = "unlabelled"


@dataclass(frozen=True)
class Rows(Input):
    """Some columns of one part, in the order of the questions' ids."""

    split: Artefact
    part: str
    columns: tuple[str, ...]

    @cached_property
    def key(self) -> str:
        digests = self.split.facts["parts"][self.part]["columns"]
        return key_of({column: digests[column] for column in self.columns})

    @property
    def cost_class(self) -> str:
        return f"{Part(self.split, self.part).size:.0e} rows"

    def open(self, workspace: Workspace) -> "Rows":
        return self

    def read(self) -> pa.Table:
        return self.split.table(self.part, list(self.columns))


@dataclass(frozen=True)
class Part:
    split: Artefact
    name: str

    def select(self, *columns: str) -> Rows:
        """Columns of the question schema; `image` holds each image's content hash."""
        present = (name for name in columns if name not in OPTIONAL_COLUMNS or self.has(name))
        return Rows(self.split, self.name, tuple(present))

    def has(self, column: str) -> bool:
        return column in self.split.facts["parts"][self.name]["columns"]

    @property
    def size(self) -> int:
        return sum(self.answer_types.values())

    @property
    def has_explanations(self) -> bool:
        return self.split.facts["parts"][self.name]["explained"] > 0

    @property
    def has_unresolved_choices(self) -> bool:
        return "unresolved_choices" in self.split.facts["parts"][self.name]

    @property
    def distinct_answers(self) -> int:
        return self.split.facts["parts"][self.name]["answers"]

    @property
    def answer_types(self) -> dict[str, int]:
        return self.split.facts["parts"][self.name]["answer_types"]


def save_part(output: Draft, name: str, questions: pa.Table) -> dict[str, Any]:
    optional = set(OPTIONAL_COLUMNS).intersection(questions.column_names)
    questions = questions.drop_columns(
        [c for c in optional if not len(pc.list_flatten(questions[c]))]
    )
    output.save_table(name, questions)
    counts = pc.value_counts(questions["answer_type"]).to_pylist()
    unresolved = count_unresolved_choices(questions)
    return {
        **({"unresolved_choices": unresolved} if unresolved else {}),
        "images": pc.count_distinct(questions["image"]).as_py(),
        "explained": pc.sum(pc.greater(pc.list_value_length(questions["explanations"]), 0)).as_py(),
        "answers": pc.count_distinct(questions["answer"]).as_py(),
        "answer_types": {count["values"]: count["counts"] for count in counts},
        "columns": {column: _column_digest(questions[column]) for column in questions.column_names},
    }


def _column_digest(column: pa.ChunkedArray) -> str:
    """A hash of the values alone, whatever their chunks and offsets in memory."""
    hasher = hashlib.sha256()
    values = column.combine_chunks()
    if pa.types.is_list(values.type):
        hasher.update(pc.list_value_length(values).to_numpy().tobytes())
        values = values.flatten()
    values = values.cast(pa.string())
    hasher.update(pc.binary_length(values).to_numpy().tobytes())
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(values)], values), "")
    hasher.update(joined[0].as_buffer())
    # Workspaces hold results from words that had lost their marks, under the plain hash.
    if pc.match_substring_regex(joined, r"\p{M}|İ")[0].as_py():
        hasher.update(b"marks")
    return hasher.hexdigest()[:32]
