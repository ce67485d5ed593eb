"""A split dataset and its parts: train, validation and test.

A stage takes the columns that it needs with `Part.select`. Its key then depends on those columns
alone, so that editing an answer, for example, does not tokenise the questions again.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.schema import OPTIONAL_COLUMNS, PROMPT_COLUMN, count_unresolved_choices, has_items
from vqalab.store.artefact import Artefact, Draft
from vqalab.store.keys import key_of
from vqalab.store.stage import Input
from vqalab.store.workspace import Workspace

TRAIN, VAL, CHANGED_VAL, TEST = "train", "val", "val-changed-priors", "test"
UNLABELLED = "unlabelled"


@dataclass(frozen=True)
class Rows(Input):
    """Some columns of one part, as a stage's argument. They are keyed by their values."""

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
        """Load the selected columns.

        Returns:
            A table with one row for each of the part's questions, in the order of their ids.

        Example:
            >>> answers = rows.read()["answer"].to_pylist()
        """
        return self.split.table(self.part, list(self.columns))


@dataclass(frozen=True)
class Part:
    """One part of a split, such as train or test. Its properties read no questions from disk."""

    split: Artefact
    name: str

    def select(self, *columns: str) -> Rows:
        """Choose the columns that a stage reads.

        Args:
            *columns: Columns of the table of questions, such as `id`, `question` or `answer`.
                In a part, `image` holds each image's digest. An optional column that the part
                lacks is left out.

        Returns:
            An argument for a stage, whose function loads it with `Rows.read`.

        Example:
            >>> rows = setup.split.train.select("id", "answer")
        """
        present = (name for name in columns if name not in OPTIONAL_COLUMNS or self.has(name))
        return Rows(self.split, self.name, tuple(dict.fromkeys(present)))

    def has(self, column: str) -> bool:
        return column in self._facts["columns"]

    @property
    def prompt_columns(self) -> list[str]:
        """The columns that were kept because the model's prompts name them."""
        return [name for name in self._facts["columns"] if name.startswith(PROMPT_COLUMN)]

    @property
    def size(self) -> int:
        """The number of questions."""
        return sum(self.answer_types.values())

    @property
    def has_explanations(self) -> bool:
        return self._facts["explained"] > 0

    @property
    def has_unresolved_choices(self) -> bool:
        """Whether some question's answer is not among its choices."""
        return "unresolved_choices" in self._facts

    @property
    def distinct_answers(self) -> int:
        return self._facts["answers"]

    @property
    def answer_types(self) -> dict[str, int]:
        """The number of questions of each answer type."""
        return self._facts["answer_types"]

    @property
    def _facts(self) -> dict[str, Any]:
        return self.split.facts["parts"][self.name]


@dataclass(frozen=True)
class Split:
    """One division of a dataset into parts. A family finds its own as `setup.split`."""

    artefact: Artefact

    @property
    def train(self) -> Part:
        return Part(self.artefact, TRAIN)

    @property
    def validation(self) -> list[Part]:
        """The validation parts.

        Every choice is made on the first. A second stands in where the first has no fitting rows.
        """
        return [self._parts[name] for name in (CHANGED_VAL, VAL) if name in self._parts]

    @property
    def test(self) -> Part:
        return Part(self.artefact, TEST)

    @property
    def unlabelled(self) -> Part | None:
        """The dataset's own test split, if only a leaderboard has its answers."""
        return self._parts.get(UNLABELLED)

    @property
    def images(self) -> set[str]:
        """The digests of the images of all parts."""
        columns = (part.select("image").read()["image"] for part in self._parts.values())
        return {digest for column in columns for digest in column.to_pylist()}

    @property
    def _parts(self) -> dict[str, Part]:
        return {name: Part(self.artefact, name) for name in self.artefact.facts["parts"]}


def save_part(output: Draft, name: str, questions: pa.Table) -> dict[str, Any]:
    """Save a part's questions, and return the facts from which `Part` and `Rows` answer."""
    for column in OPTIONAL_COLUMNS:
        if column in questions.column_names and not len(pc.list_flatten(questions[column])):
            questions = questions.drop_columns(column)
    output.save_table(name, questions)
    counts = questions["answer_type"].value_counts().to_pylist()
    unresolved = count_unresolved_choices(questions)
    return {
        **({"unresolved_choices": unresolved} if unresolved else {}),
        "images": pc.count_distinct(questions["image"]).as_py(),
        "explained": pc.sum(has_items(questions["explanations"])).as_py(),
        "answers": pc.count_distinct(questions["answer"]).as_py(),
        "answer_types": {count["values"]: count["counts"] for count in counts},
        "columns": {column: _column_digest(questions[column]) for column in questions.column_names},
    }


def _column_digest(column: pa.ChunkedArray) -> str:
    """Hash a column's values alone, whatever their chunks and offsets in memory."""
    hasher = hashlib.sha256()
    values = column.combine_chunks()
    if pa.types.is_list(values.type):
        hasher.update(pc.list_value_length(values).to_numpy().tobytes())
        values = values.flatten()
    values = values.cast(pa.string())
    hasher.update(pc.binary_length(values).to_numpy().tobytes())
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(values)], values), "")
    hasher.update(joined[0].as_buffer())
    # Under the plain hash, older workspaces hold results for words without their combining marks.
    if pc.match_substring_regex(joined, r"\p{M}|İ")[0].as_py():
        hasher.update(b"marks")
    return hasher.hexdigest()[:32]
