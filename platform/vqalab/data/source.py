"""A dataset's files, found by its format; and reading them without a workspace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.formats.layouts import LAYOUTS, official_files
from vqalab.data.locators import Locator, coco_locator, path_locator, searching_locator
from vqalab.data.schema import DERIVED_COLUMNS, question_table, with_column
from vqalab.data.settings import Location
from vqalab.data.tables.embedded import is_embedded
from vqalab.data.tables.files import Files, find_tables, places_of
from vqalab.data.tables.formats import TABLE_FORMATS
from vqalab.data.tables.hub import find_hub_files
from vqalab.data.tables.options import TableOptions
from vqalab.data.tables.reader import read_tables
from vqalab.data.tables.rows import Reading
from vqalab.data.tables.splits import split_in, usual_name
from vqalab.errors import InputError, nearest_hint, shortened

MAX_SLICE_VALUES = 500


@dataclass(frozen=True)
class Source:
    format: str
    path: Path
    """The file, zip or folder beside which its images may lie."""
    files: Files
    options: TableOptions = field(default_factory=TableOptions)
    notes: Sequence[str] = ()
    """What was guessed in finding the files."""
    gaps: Mapping[str, str] = field(default_factory=dict)
    """What each of an official layout's other splits lacks."""
    incomplete: Sequence[str] = ()
    """Those of them that have some of their files."""

    @classmethod
    def find(cls, location: Location) -> "Source":
        format, path, options = location.format, location.path, location.options
        assert path is not None, "generated data has no files"
        absent = [place for place in location.places if not place.exists()]
        InputError.raise_for([f"{place}: no such file or folder" for place in absent])
        if isinstance(path, str) or (format == "hub" and isinstance(path, Path)):
            return cls(format, *find_hub_files(path, options), options)
        if format in TABLE_FORMATS:
            notes: list[str] = []
            files = find_tables(path, TABLE_FORMATS[format].pattern, options.splits, notes)
            return cls(format, _common_place(places_of(path)), files, options, notes)
        assert isinstance(path, Path)
        return cls._official(format, path, options)

    @classmethod
    def _official(cls, format: str, path: Path, options: TableOptions) -> "Source":
        """Look in `path`, its subfolders and its zips; or take one split's own file."""
        names = LAYOUTS[format].names
        official = {name.lower() for own in names.values() for name in own.values()}
        if path.is_file() and path.suffix.lower() != ".zip" and path.name.lower() not in official:
            example = next(iter(names["train"].values()))
            raise InputError(
                f"{path}: {format} is read from files with its own names, like {example}"
            )
        found, unreadable = official_files(path, official)
        files, gaps = {}, {}
        for split, own in names.items():
            if lacking := [name for name in own.values() if name.lower() not in found]:
                gaps[split] = f"{path}: split {split} of {format} needs {' and '.join(lacking)}"
                gaps[split] += "".join([", plain or in a zip", *(f"; {e}" for e in unreadable)])
            else:
                files[split] = {role: found[name.lower()] for role, name in own.items()}
        if not files:
            InputError.raise_for(list(gaps.values()))
        begun = [split for split in gaps if any(n.lower() in found for n in names[split].values())]
        return cls(format, path, files, options, (), gaps, begun)

    @property
    def has_coco_ids(self) -> bool:
        """Whether its images are named by COCO id, or else by path."""
        return self.format in LAYOUTS and LAYOUTS[self.format].coco

    def require(self, *splits: str) -> None:
        InputError.raise_for([self.gaps[split] for split in splits if split in self.gaps])

    def reading(self, *, for_scoring: bool = False) -> Reading:
        return Reading(self.options, for_scoring, notes=list(self.notes))

    def read(self, split: str | None = None, reading: Reading | None = None) -> pa.Table:
        """One split, or all that were found. Bad records raise."""
        reading, files = reading or self.reading(), self.files
        if split and "" not in files:
            split = self._among([*files, *self.gaps], split)
            self.require(split)
            files = {split: files[split]}
        questions = read_questions(self.format, files, reading)
        InputError.raise_for(reading.problems)
        if not split or "" not in files:
            return questions
        if (splits := pc.unique(questions["split"]).to_pylist()) != [""]:
            return questions.filter(pc.equal(questions["split"], self._among(splits, split)))
        if split_in(self.path.name) == (usual_name(split) or split):
            return questions
        raise InputError(
            f"{self.path} has no 'split' column, so leave the split out. To score predictions "
            "for a part of it, such as a study's test set, use --missing skip"
        )

    def _among(self, splits: Sequence[str], wanted: str) -> str:
        name = usual_name(wanted) or wanted
        for candidate in (wanted, name, "val" if name == "dev" else name):
            if candidate in splits:
                return candidate
        hint = nearest_hint(wanted, splits)
        raise InputError(f"{self.path} has no split '{shortened(wanted)}'; {hint}")

    def images(
        self, given: Path | None, questions: pa.Table, notes: list[str]
    ) -> tuple[Path, Locator]:
        """The folder or zip that holds the images, and how to find one in it."""
        if given is not None and not given.exists():
            raise InputError(f"{given}: no such file or folder")
        is_zip = self.path.suffix.lower() == ".zip" and self.path.exists()
        root = given or (self.path if self.path.is_dir() or is_zip else self.path.parent)
        if self.has_coco_ids:
            return root, coco_locator(root)
        if self.format == "vcr":
            root = next(iter(sorted(root.glob("vcr1images*"))), root)
            return root, path_locator(root)
        names = [n for n in pc.unique(questions["image"]).to_pylist() if not is_embedded(n)]
        return root, searching_locator(root, names, notes)


def read_questions(format: str, files: Files, reading: Reading) -> pa.Table:
    """Bad records are added to `reading.problems`."""
    problems, slices = reading.problems, reading.options.slices
    if format in TABLE_FORMATS:
        questions = question_table(
            read_tables(TABLE_FORMATS[format], files, reading), problems, reading.notes
        )
    else:
        read = LAYOUTS[format].questions
        pooled = (q for split, own in files.items() for q in read(split, own, problems))
        questions = question_table([pooled], problems, reading.notes)
    if derived := {*DERIVED_COLUMNS}.intersection(slices) - reading.filled:
        questions = _with_derived_slices(questions, slices, derived)
    source = next(file for own in files.values() for file in own.values())
    if not questions.num_rows and not problems:
        raise InputError(f"{source}: no questions")
    for number, name in enumerate(slices):
        if (
            pc.count_distinct(pc.list_element(questions["slices"], number)).as_py()
            > MAX_SLICE_VALUES
        ):
            raise InputError(f"{source}: '{name}' has over {MAX_SLICE_VALUES} values to slice by")
    return questions


def _with_derived_slices(questions: pa.Table, slices: Sequence[str], derived: set[str]) -> pa.Table:
    columns = (
        questions[name] if name in derived else pc.list_element(questions["slices"], number)
        for number, name in enumerate(slices)
    )
    values = zip(*(column.to_pylist() for column in columns), strict=True)
    return with_column(questions, "slices", pa.array(values, pa.list_(pa.string())))


def _common_place(places: Sequence[Path]) -> Path:
    first = places[0]
    return next(p for p in (first, *first.parents) if all(own.is_relative_to(p) for own in places))
