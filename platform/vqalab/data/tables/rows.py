"""The first pass over a table's files, which keeps only what may matter and no image's bytes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from vqalab.data.tables.cells import as_text, column_name, is_blank
from vqalab.data.tables.columns import NOTATIONS, SPELLINGS, is_choice, is_further_image, names_for
from vqalab.data.tables.embedded import Store, image_names, is_embedded, name_by_content
from vqalab.data.tables.files import Files
from vqalab.data.tables.formats import TableFormat
from vqalab.data.tables.options import TableOptions
from vqalab.data.text import comparable

IMAGE_COUNT = "image_count"
"""A column that every table has for `where` and `slices`."""
_VALUES_REMEMBERED = 40


@dataclass
class Reading:
    """What a reader is told, and what it tells back."""

    options: TableOptions = field(default_factory=TableOptions)
    for_scoring: bool = False
    """Then a question needs only its answer."""
    store_image: Store = name_by_content
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Its guesses."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The column that it read for each role."""
    filled: set[str] = field(default_factory=set)
    """The columns that have a value in some wanted row."""
    ignored_columns: list[str] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)
    """The ids of the rows that `where` drops."""


class Row(NamedTuple):
    record: str
    file_split: str
    number: int
    """Among the records of its split's files, from 1."""
    values: dict[str, Any]
    """Those that are not blank."""
    images: dict[str, list[str]]
    """By column."""
    is_wanted: bool


class RowReader:
    def __init__(self, format: TableFormat, reading: Reading) -> None:
        self._format, self._reading, options = format, reading, reading.options
        self.given = {**format.columns, **options.columns}
        self.filled, self.filled_by_split = reading.filled, dict[str, set[str]]()
        self.seen: dict[str, Counter[str]] = defaultdict(Counter)
        """Some values of each column of `where`."""
        self._wanted = {name: {*map(comparable, values)} for name, values in options.where.items()}
        named = {*names_for(*SPELLINGS, given=self.given), *options.where, *options.slices}
        self._nested = [name for name in named if "." in name]
        images = set(names_for("image", given=self.given))
        self._is_image = cache(lambda name: name in images or is_further_image(name))
        self._matters = cache(lambda name: name in named or is_choice(name))

    def rows(self, files: Files) -> Iterator[Row]:
        roles = ("answer", *NOTATIONS) if self._reading.for_scoring else ("question",)
        required = [names_for(*roles, given=self.given)]
        for split, tables in files.items():
            numbers = count(1)
            for name, file in tables.items():
                # In the hub's image folders, paths start at the table's own folder.
                folder = PurePosixPath(name).parent if file.name.startswith("metadata.") else None
                for place, values in self._format.records(file, required, self._reading.problems):
                    record, number = f"{name}, {place}", next(numbers)
                    try:
                        yield Row(record, split, number, *self._lightened(values, split, folder))
                    except ValueError as error:
                        self._reading.problems.append(f"{record}: {error}")

    def accepts(self, column: str, value: Any) -> bool:
        if column not in self._wanted:
            return True
        items = [as_text(item, column) for item in (value if isinstance(value, list) else [value])]
        if len(seen := self.seen[column]) < _VALUES_REMEMBERED:
            seen.update(filter(None, items))
        return not self._wanted[column].isdisjoint(map(comparable, items))

    def _lightened(
        self, values: dict[str, Any], split: str, folder: PurePosixPath | None
    ) -> tuple[dict[str, Any], dict[str, list[str]], bool]:
        values = with_document(values)
        values |= {name: _below(values, name) for name in self._nested if name not in values}
        columns = (name for name in self._wanted if name != IMAGE_COUNT)
        is_wanted = all([self.accepts(name, values.get(name)) for name in columns])  # noqa: C419 (each is seen)
        values = {name: value for name, value in values.items() if not is_blank(value)}
        images = {}
        if is_wanted:
            self.filled.update(values)
            self.filled_by_split.setdefault(split, set()).update(values)
            for column in filter(self._is_image, values):
                names = image_names(values[column], column, self._reading.store_image)
                images[column] = [
                    n if not folder or is_embedded(n) else str(folder / n) for n in names
                ]
        kept = {
            name: value
            for name, value in values.items()
            if self._matters(name) and not (self._is_image(name) and _is_heavy(value))
        }
        return kept, images, is_wanted


def with_document(values: dict[str, Any]) -> dict[str, Any]:
    """lmms-eval's logs keep the dataset's own record under `doc`."""
    if not isinstance(document := values.get("doc"), Mapping):
        return values
    return {column_name(name): value for name, value in document.items()} | values


def _below(values: Any, dotted: str) -> Any:
    for step in dotted.split("."):
        items = values.items() if isinstance(values, Mapping) else ()
        values = next((value for name, value in items if column_name(name) == step), None)
    return values


def _is_heavy(image: Any) -> bool:
    return not isinstance(image, int | float) and not (isinstance(image, str) and len(image) < 1000)
