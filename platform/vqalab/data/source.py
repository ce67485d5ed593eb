"""Finding a dataset's files by its format, and reading them without a workspace."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.formats.layouts import LAYOUTS, find_official_files
from vqalab.data.locators import Locator, coco_locator, path_locator, searching_locator
from vqalab.data.schema import DERIVED_COLUMNS, distinct, question_table, select_split, with_column
from vqalab.data.settings import Location
from vqalab.data.tables.embedded import is_embedded
from vqalab.data.tables.files import Files, find_tables, places_of
from vqalab.data.tables.formats import TABLE_FORMATS
from vqalab.data.tables.hub import find_hub_files
from vqalab.data.tables.options import TableOptions
from vqalab.data.tables.reader import read_tables
from vqalab.data.tables.rows import ReadContext
from vqalab.data.tables.splits import split_in, usual_name
from vqalab.errors import InputError, nearest_hint, shortened

MAX_SLICE_VALUES = 500


@dataclass(frozen=True)
class Source:
    """The files of one dataset, which have been found but not yet read."""

    format: str
    path: Path
    """The file, zip or folder beside which the images may lie."""
    files: Files
    options: TableOptions = field(default_factory=TableOptions)
    notes: Sequence[str] = ()
    """The guesses that were made in finding the files."""
    missing_splits: Mapping[str, str] = field(default_factory=dict)
    """For each split of an official layout that lacks files, the message that names them."""
    incomplete_splits: Sequence[str] = ()
    """The missing splits of which some files are there."""

    @classmethod
    def find(cls, location: Location) -> "Source":
        """Find the files that `location` names, or raise an `InputError` that says what lacks."""
        format, path, options = location.format, location.path, location.options
        assert path is not None, "generated data has no files"
        absent = [place for place in location.places if not place.exists()]
        InputError.raise_for([f"{place}: no such file or folder" for place in absent])
        if isinstance(path, str) or (format == "hub" and isinstance(path, Path)):
            return cls(format, *find_hub_files(path, options), options)
        if format in TABLE_FORMATS:
            notes: list[str] = []
            files = find_tables(path, TABLE_FORMATS[format].pattern, options.splits, notes)
            return cls(format, Path(os.path.commonpath(places_of(path))), files, options, notes)
        assert isinstance(path, Path)
        files, missing, incomplete = find_official_files(format, path)
        return cls(format, path, files, options, (), missing, incomplete)

    @property
    def has_coco_ids(self) -> bool:
        """Whether the questions name their images by COCO id, and not by path."""
        return self.format in LAYOUTS and LAYOUTS[self.format].has_coco_ids

    def require(self, *splits: str) -> None:
        """Raise an `InputError` if any of these splits of an official layout lacks a file."""
        InputError.raise_for([self.missing_splits[s] for s in splits if s in self.missing_splits])

    def reading(self, *, for_scoring: bool = False) -> ReadContext:
        """Return a new context, which gives a reader its options and collects its findings."""
        return ReadContext(self.options, for_scoring, notes=list(self.notes))

    def read(self, split: str | None = None, reading: ReadContext | None = None) -> pa.Table:
        """Return the questions of one split, or of all. A bad record raises an `InputError`."""
        reading, files = reading or self.reading(), self.files
        has_files_by_split = "" not in files
        if split and has_files_by_split:
            split = self._match_split(split, [*files, *self.missing_splits])
            self.require(split)
            files = {split: files[split]}
        questions = read_questions(self.format, files, reading)
        InputError.raise_for(reading.problems)
        if not split or has_files_by_split:
            return questions
        if (splits := distinct(questions["split"])) != [""]:
            return select_split(questions, self._match_split(split, splits))
        if split_in(self.path.name) == (usual_name(split) or split):
            return questions
        raise InputError(
            f"{self.path} has no 'split' column, so leave the split out. To score predictions "
            "for a part of it, such as a study's test set, use --missing skip"
        )

    def _match_split(self, wanted: str, splits: Sequence[str]) -> str:
        """Return the one of `splits` that the user means by `wanted`, such as "val" for "dev"."""
        name = usual_name(wanted) or wanted
        for candidate in (wanted, name, "val" if name == "dev" else name):
            if candidate in splits:
                return candidate
        hint = nearest_hint(wanted, splits)
        raise InputError(f"{self.path} has no split '{shortened(wanted)}'; {hint}")

    def locate_images(
        self, given: Path | None, questions: pa.Table, notes: list[str]
    ) -> tuple[Path, Locator]:
        """Return the folder or zip of the images, and a function that finds an image in it.

        That is `given`, if the user gave one. Otherwise the images lie beside the questions.
        """
        if given is not None and not given.exists():
            raise InputError(f"{given}: no such file or folder")
        is_zip = self.path.suffix.lower() == ".zip" and self.path.exists()
        root = given or (self.path if self.path.is_dir() or is_zip else self.path.parent)
        if self.has_coco_ids:
            return root, coco_locator(root)
        if self.format == "vcr":
            root = min(root.glob("vcr1images*"), default=root)
            return root, path_locator(root)
        names = [name for name in distinct(questions["image"]) if not is_embedded(name)]
        return root, searching_locator(root, names, notes)


def read_questions(format: str, files: Files, reading: ReadContext) -> pa.Table:
    """Return the table of the good records in `files`. Bad ones go to `reading.problems`."""
    problems, slices = reading.problems, reading.options.slices
    if format in TABLE_FORMATS:
        groups = read_tables(TABLE_FORMATS[format], files, reading)
        questions = question_table(groups, problems, reading.notes, reading.needs_answers)
    elif (questions := LAYOUTS[format].read_table(files)) is None:
        read = LAYOUTS[format].read
        pooled = (q for split, by_role in files.items() for q in read(split, by_role, problems))
        questions = question_table([pooled], problems, reading.notes, reading.needs_answers)
    if derived := set(DERIVED_COLUMNS).intersection(slices) - reading.filled:
        questions = _with_derived_slices(questions, slices, derived)
    file = next(file for by_role in files.values() for file in by_role.values())
    if not questions.num_rows and not problems:
        raise InputError(f"{file}: no questions")
    for index, name in enumerate(slices):
        values = pc.list_element(questions["slices"], index)
        if pc.count_distinct(values).as_py() > MAX_SLICE_VALUES:
            raise InputError(f"{file}: '{name}' has over {MAX_SLICE_VALUES} values to slice by")
    return questions


def _with_derived_slices(questions: pa.Table, slices: Sequence[str], derived: set[str]) -> pa.Table:
    """Fill in the slices that no column of the file holds, from the derived types."""
    columns = (
        questions[name] if name in derived else pc.list_element(questions["slices"], index)
        for index, name in enumerate(slices)
    )
    values = zip(*(column.to_pylist() for column in columns), strict=True)
    return with_column(questions, "slices", pa.array(values, pa.list_(pa.string())))
