"""The first pass over a table's files. It keeps the columns that may matter, and no image bytes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from vqalab.data.tables.cells import as_list, as_text, column_name, is_blank
from vqalab.data.tables.columns import (
    NAMES_BY_ROLE,
    NOTATIONS,
    candidate_columns,
    is_choice,
    is_extra_image,
)
from vqalab.data.tables.embedded import StoreImage, image_names, is_embedded, name_by_content
from vqalab.data.tables.files import Files
from vqalab.data.tables.formats import TableFormat
from vqalab.data.tables.options import TableOptions
from vqalab.data.text import comparable

IMAGE_COUNT = "image_count"
"""A column that `where` and `slices` can name in any table: how many images a row has."""
_MAX_EXAMPLE_VALUES = 40


@dataclass
class ReadContext:
    """The options for one read of a dataset, and what the reader reports back.

    The caller sets the first five fields, and the reader fills in the rest.
    """

    options: TableOptions = field(default_factory=TableOptions)
    for_scoring: bool = False
    """Whether only the answers are needed, so that a row may lack its image and question."""
    store_image: StoreImage = name_by_content
    prompt_columns: Sequence[str] = ()
    """The further columns to keep, because a model's prompts name them."""
    needs_answers: bool = True
    """False if the questions are only to be answered, so that any may lack its references."""
    problems: list[str] = field(default_factory=list)
    """One message for each bad record."""
    notes: list[str] = field(default_factory=list)
    """What the reader guessed, to be shown to the user."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The column that was read for each role."""
    filled: set[str] = field(default_factory=set)
    """The columns that have a value in some row that `where` keeps."""
    ignored_columns: list[str] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)
    """The ids of the rows that `where` drops."""

    @property
    def is_for_training(self) -> bool:
        return self.needs_answers and not self.for_scoring

    @property
    def named_columns(self) -> set[str]:
        """The columns that the user reads by name, whether or not they have a role."""
        return {*self.options.where, *self.options.slices, *self.prompt_columns}


class TableRow(NamedTuple):
    """What the first pass keeps of one record."""

    location: str
    """Where the record stands, such as `train.csv, line 3`."""
    file_split: str
    """The split that its file's name tells, which may be empty."""
    number: int
    """Its position among the records of its split's files, from 1."""
    values: dict[str, Any]
    """Its values by column, without the blank ones."""
    images: dict[str, list[str]]
    """Its images' names by column."""
    is_wanted: bool
    """Whether `where` keeps it, leaving `image_count` aside."""


class RowScanner:
    """Reads a table's records into rows, and notes which columns and values occur."""

    def __init__(self, format: TableFormat, reading: ReadContext) -> None:
        self._format, self.reading, options = format, reading, reading.options
        self.given = {**format.columns, **options.columns}
        """The column for each role that the format or the user names."""
        self.filled_by_split: dict[str, set[str]] = defaultdict(set)
        self.example_values: dict[str, Counter[str]] = defaultdict(Counter)
        """Some values of each column of `where`, to show if it matches nothing."""
        self._wanted = {name: {*map(comparable, values)} for name, values in options.where.items()}
        names = {*candidate_columns(NAMES_BY_ROLE, self.given), *reading.named_columns}
        self._nested = [name for name in names if "." in name]
        images = set(candidate_columns(["image"], self.given))
        self._is_image = cache(lambda name: name in images or is_extra_image(name))
        self._matters = cache(lambda name: name in names or is_choice(name))

    def scan(self, files: Files) -> Iterator[TableRow]:
        """Yield the rows of all files, and report each bad record as a problem."""
        roles = ["answer", *NOTATIONS] if self.reading.for_scoring else ["question"]
        header_names = candidate_columns(roles, self.given)
        for split, tables in files.items():
            numbers = count(1)
            for name, file in tables.items():
                # In the hub's image folders, paths start at the table's own folder.
                folder = PurePosixPath(name).parent if file.name.startswith("metadata.") else None
                for place, values in self._format.read(file, [header_names], self.reading.problems):
                    location, number = f"{name}, {place}", next(numbers)
                    try:
                        yield TableRow(location, split, number, *self._trim(values, split, folder))
                    except ValueError as error:
                        self.reading.problems.append(f"{location}: {error}")

    def accepts(self, column: str, value: Any) -> bool:
        """Whether `where` allows this value in this column. A list needs one allowed item."""
        if column not in self._wanted:
            return True
        items = [as_text(item, column) for item in as_list(value)]
        if len(examples := self.example_values[column]) < _MAX_EXAMPLE_VALUES:
            examples.update(filter(None, items))
        return not self._wanted[column].isdisjoint(map(comparable, items))

    def _trim(
        self, values: dict[str, Any], split: str, folder: PurePosixPath | None
    ) -> tuple[dict[str, Any], dict[str, list[str]], bool]:
        """Return a row's `values`, `images` and `is_wanted`, and store its embedded images."""
        values = flatten_doc(values)
        values |= {name: _nested_value(values, name) for name in self._nested if name not in values}
        # Every column is checked, even after one has failed, so that each has example values.
        verdicts = [self.accepts(c, values.get(c)) for c in self._wanted if c != IMAGE_COUNT]
        values = {name: value for name, value in values.items() if not is_blank(value)}
        images = {}
        if is_wanted := all(verdicts):
            self.reading.filled.update(values)
            self.filled_by_split[split].update(values)
            for column in filter(self._is_image, values):
                names = image_names(values[column], column, self.reading.store_image)
                if folder:
                    names = [name if is_embedded(name) else str(folder / name) for name in names]
                images[column] = names
        kept = {
            name: value
            for name, value in values.items()
            if self._matters(name) and (not self._is_image(name) or _is_small(value))
        }
        return kept, images, is_wanted


def flatten_doc(values: dict[str, Any]) -> dict[str, Any]:
    """Add the columns of the dataset's own record, which lmms-eval's logs keep under `doc`."""
    if not isinstance(document := values.get("doc"), Mapping):
        return values
    return {column_name(name): value for name, value in document.items()} | values


def _nested_value(values: Any, dotted_name: str) -> Any:
    for step in dotted_name.split("."):
        if not isinstance(values, Mapping):
            return None
        values = next((value for name, value in values.items() if column_name(name) == step), None)
    return values


def _is_small(value: Any) -> bool:
    """Whether an image column's value is a number or a path, and not the image itself."""
    return isinstance(value, int | float) or (isinstance(value, str) and len(value) < 1000)
