"""A study: its file read, checked and expanded into the rows of a table."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from vqalab.data.fetch.catalog import CATALOG
from vqalab.data.settings import DataSettings, Mix
from vqalab.data.tables.files import fixed_part
from vqalab.settings import Settings, absolute
from vqalab.store.keys import digest, key_of
from vqalab.study.document import (
    Document,
    parse_override,
    read_document,
    revised,
    texts_in,
)
from vqalab.study.recipe import BLOCKS, Recipe, RecipeReader
from vqalab.study.rows import Row, crossed_with_grid, ensemble_rows, require_offered, variant_rows
from vqalab.study.schema import StudySchema
from vqalab.study.unused_settings import require_reached, require_unshadowed
from vqalab.study.validation import Checker

_LONGEST_NAME = 255


class StudyCall(NamedTuple):
    """A study file, with the `--set` options that it was given."""

    file: str
    content: str
    """A hash of the file's settings."""
    overrides: Sequence[str]

    @property
    def id(self) -> str:
        return key_of([self.file, self.overrides])[:12]


@dataclass(frozen=True)
class Study:
    schema: StudySchema
    rows: list[Row]
    reader: RecipeReader
    ensembles: list[Row]
    document: Document
    call: StudyCall

    @classmethod
    def load(cls, file: str | Path, overrides: Sequence[str] = ()) -> "Study":
        document = read_document(path := Path(os.path.expanduser(file)))  # noqa: PTH111
        call = StudyCall(str(path.resolve()), digest(repr(document).encode()), overrides)
        for override in map(parse_override, overrides):
            document = _without_axes(revised(document, override), override)
        return cls.of(document, str(file), call)

    @classmethod
    def of(cls, document: Document, file: str, call: StudyCall) -> "Study":
        checker = Checker(document, file)
        shape = {key: value for key, value in document.items() if key not in BLOCKS}
        shape = {key: value for key, value in shape.items() if value is not None}
        default_name = re.sub(r"[^A-Za-z0-9_]+", "-", Path(file).stem).strip("-_") or "study"
        schema = checker.validate(
            StudySchema, {"name": default_name} | shape, also_valid=[*BLOCKS, "extends"]
        )
        reader = RecipeReader(file)
        rows = list(variant_rows(checker, reader))
        rows = crossed_with_grid(rows, schema, checker, reader)
        study = cls(
            schema, rows, reader, list(ensemble_rows(rows, schema, checker)), document, call
        )
        study._check(checker)
        return study

    @property
    def name(self) -> str:
        return self.schema.name

    @property
    def table_rows(self) -> list[Row]:
        return [*self.rows, *self.ensembles]

    def split_seeds(self, row: Row) -> Sequence[int | None]:
        return (self.schema.split_seeds or [0]) if row.recipe.data.resplit else [None]

    def tuned(self, row: Row, values: Document) -> Recipe:
        """The row's recipe with those of a search's `values` that it is open to."""
        values = {key: value for key, value in values.items() if row.is_open_to(key)}
        return self.reader.read(row.document_with(values)) if values else row.recipe

    def as_written(self) -> dict[str, str]:
        """How the study writes each of its paths, unless the same words also mean another."""
        texts = {(str(text), text.folder): text for text in texts_in(self.document)}
        uses = Counter(words for words, _ in texts)
        plausible = (own for own in texts.values() if uses[own] == 1 and _may_be_path(own))
        return {str(absolute(own)): str(own) for own in plausible}

    def paths(self) -> set[Path]:
        """Of the files and folders that its stages read."""
        recipes = (row.recipe for row in self.rows)
        blocks = {own for r in recipes for own in (*r.data.datasets, r.features, r.score)}
        return set(_paths_in([*blocks, *(row.recipe.model for row in self.rows)]))

    def paths_by_option(self) -> list[str]:
        """Those that `--set` gave, from the file's folder: the same words can mean others."""
        given = (text for text in texts_in(self.document) if text.place.startswith("--set"))
        relative = (t for t in given if _may_be_path(t) and not t.startswith(("/", "~")))
        paths = {path for path in map(absolute, relative) if fixed_part(path) in self.paths()}
        return sorted(os.path.relpath(path, Path(self.call.file).parent) for path in paths)

    def require_data(self) -> None:
        rows = {row.recipe.data: row for row in reversed(self.rows)}
        for row, data in ((r, own) for r in rows.values() for own in r.recipe.data.datasets):
            within = [row.recipe.data.name_of(data)] if isinstance(row.recipe.data, Mix) else []
            places = [*(("path", path) for path in data.places), ("images", data.images)]
            for key, path in places:
                if path is not None and not path.exists():
                    cause = f"{path} does not exist"
                    if data.format in CATALOG:
                        download = data.format if key == "path" else "coco"
                        cause += (
                            f"; `vqalab data fetch {download} {shlex.quote(str(path))}` gets it"
                        )
                    raise Checker(row.recipe.document, self.reader.source).error(
                        ["data", *within, key], cause
                    )

    def baseline_of(self, row: Row) -> Row | None:
        """The first variant at the same grid point. Its own other points face the first row."""
        first = self.rows[0]
        if row.variant == first.variant:
            return None if row is first else first
        return next(
            (
                other
                for other in self.rows
                if other.variant == first.variant
                and all(row.point.get(key, value) == value for key, value in other.point.items())
            ),
            first,
        )

    def _check(self, checker: Checker) -> None:
        schema = self.schema
        if schema.split_seeds and not any(row.recipe.data.resplit for row in self.rows):
            raise checker.error(["split_seeds"], "has no effect without data.resplit")
        require_reached(self.rows, checker, self.reader, self.call.overrides)
        variants = {row.variant for row in self.table_rows}
        for dataset, scores in schema.published.scores.items() if schema.published else ():
            for variant in scores.keys() - variants:
                raise checker.unknown(["published", "scores", dataset, variant], variants)
        if schema.search:
            for key in checker.document["search"]["space"]:
                self._check_searched(key, schema.search.space[key].examples, checker)

    def _check_searched(self, key: str, values: Sequence[Any], checker: Checker) -> None:
        path = ["search", "space", key]
        if key in self.schema.grid:
            raise checker.error(path, "is also an axis of the grid")
        if key.partition(".")[0] in ("data", "score") or key in ("model", "model.family"):
            raise checker.error(path, "a search tunes one family on one dataset; use the grid")
        require_offered(key, self.rows, checker, path)
        require_unshadowed(key, checker.document["search"]["space"], self.rows, checker)
        for row in self.rows:
            for value in values:
                self.tuned(row, {key: value})


def _may_be_path(text: str) -> bool:
    return len(text) < _LONGEST_NAME and "\0" not in text


def _paths_in(values: Iterable[Any]) -> Iterator[Path]:
    for value in values:
        if isinstance(value, DataSettings):
            yield from filter(None, (*value.places, value.images))
        elif isinstance(value, Settings):
            yield from _paths_in(dict(value).values())
        elif isinstance(value, Path) or (isinstance(value, str) and value.startswith("/")):
            yield Path(value)


def _without_axes(document: Document, override: Document) -> Document:
    """Setting a key by hand fixes it, so that the grid or the search cannot undo that."""
    (key,) = override
    if isinstance(grid := document.get("grid"), dict) and key in grid:
        document = document | {"grid": {axis: grid[axis] for axis in grid if axis != key}}
    search = document.get("search")
    if isinstance(search, dict) and isinstance(space := search.get("space"), dict) and key in space:
        space = {other: space[other] for other in space if other != key}
        document = document | {"search": search | {"space": space} if space else None}
    return document
