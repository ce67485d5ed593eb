"""A study: its file read, checked and expanded into the rows of a table."""

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from vqalab.data.fetch.catalog import CATALOG
from vqalab.data.settings import DataSettings, Mix
from vqalab.data.tables.files import fixed_part
from vqalab.models.imported.families import Predictions
from vqalab.settings import Settings, absolute
from vqalab.store.keys import digest, key_of
from vqalab.study.borrowing import with_borrowed_rows
from vqalab.study.dictionary import SOURCE, parse_dictionary
from vqalab.study.document import Document, apply_option, read_document, texts_in, with_parent
from vqalab.study.needed_data import with_needed_data
from vqalab.study.recipe import BLOCKS, Recipe, RecipeReader
from vqalab.study.rows import Row, cross_with_grid, ensemble_rows, require_open_row, variant_rows
from vqalab.study.schema import SequentialSeeds, StudySchema
from vqalab.study.unused_settings import require_settings_used, require_unshadowed
from vqalab.study.validation import BlockChecker

_MAX_FILE_NAME = 255


class StudyCall(NamedTuple):
    """A study file, with the `--set` options that it was given."""

    file: str
    """Its absolute path. For a dictionary, that of the current folder stands in."""
    content: str
    """A hash of the file's settings, before the options."""
    overrides: Sequence[str]

    @property
    def id(self) -> str:
        """A short hash of the path and the options. Editing the file leaves it unchanged."""
        return key_of([self.file, self.overrides])[:12]


class TestedRow(NamedTuple):
    """A row of the table on one of the datasets that it is tested on."""

    row: Row
    data: DataSettings
    block: str
    """Rows of one block share a table. It is the dataset's label if the study mixes datasets."""
    baseline: Row | None


@dataclass(frozen=True)
class Study:
    """A checked study file. Loading it reads neither the data nor the workspace."""

    schema: StudySchema
    rows: list[Row]
    """The variants crossed with the grid. `table_rows` adds the ensembles."""
    reader: RecipeReader
    ensembles: list[Row]
    document: Document
    call: StudyCall
    sequential: SequentialSeeds | None

    @classmethod
    def load(
        cls,
        study: str | Path | Mapping[str, Any],
        overrides: Sequence[str] = (),
        _borrowers: Sequence[Path] = (),
    ) -> "Study":
        """Read a study's file or dictionary, and apply `overrides` as `--set` takes them."""
        if isinstance(study, Mapping):
            path, source, given = Path.cwd(), SOURCE, parse_dictionary(study)
            document = with_parent(given)
            # Under one default name, the studies of a loop would replace each other's reports.
            document["name"] = document.get("name") or f"study-{digest(repr(given).encode())[:8]}"
        else:
            path, source = Path(os.path.expanduser(study)), str(study)  # noqa: PTH111
            document = read_document(path)
        call = StudyCall(str(path.resolve()), digest(repr(document).encode()), overrides)
        for option in overrides:
            document = apply_option(document, option)
        loading = [*_borrowers, path.resolve()]
        document = with_borrowed_rows(
            BlockChecker(document, source),
            lambda file: None if file in loading else cls.load(file, (), loading),
        )
        return cls.of(document, source, call)

    @classmethod
    def of(cls, document: Document, file: str, call: StudyCall) -> "Study":
        """Check a document whose options are applied already, and expand it into rows."""
        checker, reader = BlockChecker(document, file), RecipeReader(file)
        name = re.sub(r"[^A-Za-z0-9_]+", "-", Path(file).stem).strip("-_") or "study"
        given = {k: v for k, v in document.items() if k not in BLOCKS and v is not None}
        sequential = None
        if isinstance(given.get("seeds"), dict):
            sequential = checker.validate(SequentialSeeds, given["seeds"], ["seeds"])
            given["seeds"] = list(range(sequential.least))
        schema = checker.validate(StudySchema, {"name": name} | given, [], [*BLOCKS, "extends"])
        rows = cross_with_grid(variant_rows(checker, reader), schema, checker, reader)
        rows = with_needed_data(rows, schema)
        ensembles = list(ensemble_rows(rows, schema, checker))
        study = cls(schema, rows, reader, ensembles, document, call, sequential)
        study._check(checker)
        return study

    @property
    def name(self) -> str:
        return self.schema.name

    @property
    def table_rows(self) -> list[Row]:
        return [*self.rows, *self.ensembles]

    @property
    def possible_seeds(self) -> Sequence[int]:
        """All the seeds that a row may come to need."""
        return range(self.sequential.most) if self.sequential else self.schema.seeds

    @cached_property
    def tested_rows(self) -> list[TestedRow]:
        """Each row on each test set. If its baseline lacks that set, the first row there is it."""
        has_mixes = any(isinstance(row.recipe.data, Mix) for row in self.rows)
        tested, rows_by_block = [], defaultdict[str, dict[Row, None]](dict)
        for row in self.table_rows:  # A baseline comes before the rows that are compared with it.
            for data in [data for data in row.recipe.data.datasets if data.is_tested]:
                block = data.label if has_mixes else ""
                baseline, earlier = self.baseline_of(row), rows_by_block[block]
                if baseline and baseline not in earlier:
                    baseline = next(iter(earlier), None)
                tested.append(TestedRow(row, data, block, baseline))
                earlier[row] = None
        return tested

    def split_seeds(self, row: Row) -> Sequence[int | None]:
        """Return the seeds that split the row's data, or `[None]` if its split is fixed."""
        return (self.schema.split_seeds or [0]) if row.recipe.data.resplit else [None]

    def tuned_recipe(self, row: Row, values: Document) -> Recipe:
        """Return the row's recipe with those of a search's `values` that the row is open to."""
        values = {key: value for key, value in values.items() if row.is_open_to(key)}
        return self.reader.read(row.document_with(values)) if values else row.recipe

    def baseline_of(self, row: Row) -> Row | None:
        """Return the row that `row` is compared with: the first variant at the same grid point.

        The first variant's other points are compared with the table's first row.
        """
        first = self.rows[0]
        if row.variant == first.variant:
            return None if row is first else first
        candidates = (other for other in self.rows if other.variant == first.variant)
        return next((other for other in candidates if other.agrees_with(row.point)), first)

    def paths(self) -> set[Path]:
        """Return the files and folders that the study's stages read."""
        recipes = [row.recipe for row in self.rows]
        blocks = {block for r in recipes for block in (*r.data.datasets, r.features, r.score)}
        return set(_paths_in([*blocks, *(recipe.model for recipe in recipes)]))

    def as_written(self) -> dict[str, str]:
        """Map each absolute path to the study's text for it, which is the same on every machine.

        A text that was written in two folders means two paths, and is left out.
        """
        texts = {(text, text.folder): text for text in texts_in(self.document)}.values()
        counts = Counter(texts)
        return {str(absolute(t)): str(t) for t in texts if counts[t] == 1 and _may_be_path(t)}

    def option_paths(self) -> list[str]:
        """Return the relative paths given by `--set`, as seen from the study file's folder.

        They tell two calls apart, since the same option means another path in another folder.
        """
        given = (text for text in texts_in(self.document) if text.place.startswith("--set"))
        relative = (t for t in given if _may_be_path(t) and not t.startswith(("/", "~")))
        paths = {path for path in map(absolute, relative) if fixed_part(path) in self.paths()}
        return sorted(os.path.relpath(path, Path(self.call.file).parent) for path in paths)

    def require_data(self) -> None:
        """Refuse a study whose questions or images are not on this machine."""
        # The order is reversed so that the first row with each `data` block is the one kept.
        for recipe in {row.recipe.data: row.recipe for row in reversed(self.rows)}.values():
            for dataset in recipe.data.datasets:
                for path in dataset.places:
                    _require_exists(path, "path", dataset, recipe)
                if dataset.images:
                    _require_exists(dataset.images, "images", dataset, recipe)

    def _check(self, checker: BlockChecker) -> None:
        """Make the checks that need all the rows."""
        schema = self.schema
        if schema.split_seeds and not any(row.recipe.data.resplit for row in self.rows):
            raise checker.error(["split_seeds"], "has no effect without data.resplit")
        if self.sequential and any(row.seeds_per_run > 1 for row in self.ensembles):
            raise checker.error(
                ["seeds"], "an ensemble that repeats a member needs a list of seeds"
            )
        require_settings_used(self.rows, checker, self.reader, self.call.overrides)
        for row in self.rows:
            if isinstance(row.recipe.model, Predictions):
                self._check_files(row.recipe.model.runs, row.recipe)
        if schema.published:  # Any other name is that of a method which the study does not run.
            ids = {row.variant for row in self.table_rows}
            spellings = {row.variant_label.casefold(): row.variant for row in self.table_rows}
            spellings |= {variant.casefold(): variant for variant in ids}
            for dataset, scores in schema.published.scores.items():
                for name in scores.keys() - ids:
                    if variant := spellings.get(name.casefold()):
                        cause = f"name a row by its id; did you mean '{variant}'?"
                        raise checker.error(["published", "scores", dataset, name], cause)
        if schema.search:
            for key in self.document["search"]["space"]:  # These keys know their lines.
                self._check_searched_key(key, schema.search.space[key].examples, checker)

    def _check_files(self, count: int, recipe: Recipe) -> None:
        """Refuse a row of `count` prediction files that do not fit the seeds and the test sets."""
        if count not in (1, seeds := len(self.possible_seeds)):
            cause = f"give one file, or one for each seed; there are {count} for {seeds} in `seeds`"
            raise recipe.checker.error(["model", "file"], cause)
        if sum(dataset.is_tested for dataset in recipe.data.datasets) > 1:
            cause = "a file answers one test set; set the other datasets to null in this variant"
            raise recipe.checker.error(["model", "file"], cause)

    def _check_searched_key(self, key: str, examples: Sequence[Any], checker: BlockChecker) -> None:
        path = ["search", "space", key]
        if key in self.schema.grid:
            raise checker.error(path, "is also an axis of the grid")
        if key.partition(".")[0] in ("data", "score") or key in ("model", "model.family"):
            raise checker.error(path, "a search tunes one family on one dataset; use the grid")
        require_open_row(key, self.rows, checker, path)
        require_unshadowed(key, self.document["search"]["space"], self.rows, checker)
        for row in self.rows:
            for value in examples:
                self.tuned_recipe(row, {key: value})  # It raises if the setting refuses the value.


def _require_exists(path: Path, key: str, dataset: DataSettings, recipe: Recipe) -> None:
    """Refuse a missing path that is the dataset's value of `key`, and say how to download it."""
    if path.exists():
        return
    cause = f"{path} does not exist"
    if dataset.format in CATALOG:
        download = dataset.format if key == "path" else "coco"
        cause += f"; `vqalab data fetch {download} {shlex.quote(str(path))}` gets it"
    block = ["data", recipe.data.name_of(dataset)] if isinstance(recipe.data, Mix) else ["data"]
    raise recipe.checker.error([*block, key], cause)


def _may_be_path(text: str) -> bool:
    return len(text) < _MAX_FILE_NAME and "\0" not in text


def _paths_in(values: Iterable[Any]) -> Iterator[Path]:
    """Yield the paths among `values`, and among the fields of any settings in them."""
    for value in values:
        if isinstance(value, DataSettings):
            yield from filter(None, (*value.places, value.images))
        elif isinstance(value, Settings):
            yield from _paths_in(dict(value).values())
        elif isinstance(value, tuple):
            yield from _paths_in(value)
        elif isinstance(value, Path) or (isinstance(value, str) and value.startswith("/")):
            yield Path(value)
