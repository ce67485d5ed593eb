"""A study: its file read, checked and expanded into the rows of a table."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqalab.data.settings import Mix
from vqalab.models.families import FAMILIES
from vqalab.settings import Settings, absolute
from vqalab.store.keys import key_of
from vqalab.study.document import (
    Document,
    has,
    overlaid,
    parse_override,
    read_document,
    revised,
    texts_in,
)
from vqalab.study.recipe import BLOCKS, Recipe, RecipeReader, stage_blocks
from vqalab.study.rows import Row, crossed_with_grid, ensemble_rows, require_offered, variant_rows
from vqalab.study.schema import Outline
from vqalab.study.validation import Checker

_LONGEST_NAME = 255


@dataclass(frozen=True)
class Study:
    outline: Outline
    rows: list[Row]
    reader: RecipeReader
    ensembles: list[Row]
    document: Document
    call: str
    """The same whenever this very file is run with the same `--set` options."""

    @classmethod
    def load(cls, file: str | Path, overrides: Sequence[str] = ()) -> "Study":
        document = read_document(path := Path(os.path.expanduser(file)))  # noqa: PTH111
        for override in map(parse_override, overrides):
            document = _without_axes(revised(document, override), override)
        return cls.of(document, str(file), key_of([str(path.resolve()), overrides])[:12])

    @classmethod
    def of(cls, document: Document, file: str, call: str) -> "Study":
        checker = Checker(document, file)
        shape = {key: value for key, value in document.items() if key not in BLOCKS}
        shape = {key: value for key, value in shape.items() if value is not None}
        default_name = re.sub(r"[^A-Za-z0-9_]+", "-", Path(file).stem).strip("-_") or "study"
        outline = checker.validate(
            Outline, {"name": default_name} | shape, also_valid=[*BLOCKS, "extends"]
        )
        reader = RecipeReader(file)
        rows = list(variant_rows(checker, reader))
        rows = crossed_with_grid(rows, outline, checker, reader)
        study = cls(
            outline, rows, reader, list(ensemble_rows(rows, outline, checker)), document, call
        )
        study._check(checker)
        return study

    @property
    def name(self) -> str:
        return self.outline.name

    @property
    def table_rows(self) -> list[Row]:
        return [*self.rows, *self.ensembles]

    def split_seeds(self, row: Row) -> Sequence[int | None]:
        return (self.outline.split_seeds or [0]) if row.recipe.data.resplit else [None]

    def tuned(self, row: Row, values: Document) -> Recipe:
        """The row's recipe with those of a search's `values` that it is open to."""
        values = {key: value for key, value in values.items() if row.is_open_to(key)}
        return self.reader.read(row.document_with(values)) if values else row.recipe

    def spellings(self) -> dict[str, str]:
        """How the study writes each of its paths, unless the same words also mean another."""
        texts = {(str(text), text.folder): text for text in texts_in(self.document)}
        uses = Counter(words for words, _ in texts)
        plausible = (own for own in texts.values() if uses[own] == 1 and "\0" not in own)
        return {str(absolute(own)): str(own) for own in plausible if len(own) < _LONGEST_NAME}

    def paths(self) -> set[Path]:
        """Of the files and folders that its stages read."""
        recipes = (row.recipe for row in self.rows)
        blocks = {own for r in recipes for own in (*r.data.members, r.features, r.score)}
        return set(_paths_in([*blocks, *(row.recipe.model for row in self.rows)]))

    def require_data(self) -> None:
        rows = {row.recipe.data: row for row in reversed(self.rows)}
        for row, data in ((r, own) for r in rows.values() for own in r.recipe.data.members):
            within = [row.recipe.data.name_of(data)] if isinstance(row.recipe.data, Mix) else []
            for key, path in (("path", data.path), ("images", data.images)):
                if path is not None and not path.exists():
                    download = data.format if key == "path" else "coco"
                    fetch = f"; `vqalab data fetch {download} {shlex.quote(str(path))}` gets it"
                    cause = f"{path} does not exist{fetch * (data.format not in ('table', 'vcr'))}"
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
        outline = self.outline
        if outline.split_seeds and not any(row.recipe.data.resplit for row in self.rows):
            raise checker.error(["split_seeds"], "has no effect without data.resplit")
        stages = {name for row in self.rows for name in row.recipe.train}
        stages |= {name for family in FAMILIES.values() for name in family().trained_stages()}
        for row in self.rows:
            for name in stage_blocks(row.recipe.document):
                valid = row.recipe.train if has(overlaid({}, row.own), f"train.{name}") else stages
                if name not in valid:
                    raise Checker(row.recipe.document, checker.source).unknown(
                        ["train", name], valid
                    )
        self._check_decode(checker)
        self._check_idle(checker)
        variants = {row.variant for row in self.table_rows}
        for dataset, scores in outline.published.scores.items() if outline.published else ():
            for variant in scores.keys() - variants:
                raise checker.unknown(["published", "scores", dataset, variant], variants)
        if outline.search:
            for key in checker.document["search"]["space"]:
                self._check_searched(key, outline.search.space[key].examples, checker)

    def _check_decode(self, checker: Checker) -> None:
        """A row may leave the study's own `decode` unused, as long as another uses it."""
        decoded = {task for row in self.rows for task in row.recipe.decoded_tasks}
        for row in self.rows:
            for task in row.recipe.decode.named_tasks:
                is_own = has(overlaid({}, row.own), f"decode.{task}")
                if task not in (row.recipe.decoded_tasks if is_own else decoded):
                    raise Checker(row.recipe.document, checker.source).error(
                        ["decode", task], "has no effect, because no model here decodes this task"
                    )

    def _check_idle(self, checker: Checker) -> None:
        """`train` and `features` may stand unused, so that one `--set` can turn their use off."""
        for row in self.rows:
            for key in row.recipe.model.idle_keys():
                others = [] if has(overlaid({}, row.own), key) else self.rows
                is_used = key.startswith(("train", "features")) or any(
                    own.recipe.offers(key) for own in others
                )
                if has(row.recipe.document, key) and not is_used:
                    raise Checker(row.recipe.document, checker.source).error(
                        key.split("."), f"has no effect on {row.label} as it is set up"
                    )

    def _check_searched(self, key: str, values: Sequence[Any], checker: Checker) -> None:
        path = ["search", "space", key]
        if key in self.outline.grid:
            raise checker.error(path, "is also an axis of the grid")
        if key.partition(".")[0] in ("data", "score") or key in ("model", "model.family"):
            raise checker.error(path, "a search tunes one family on one dataset; use the grid")
        require_offered(key, self.rows, checker, path)
        for row in self.rows:
            for value in values:
                self.tuned(row, {key: value})


def _paths_in(values: Iterable[Any]) -> Iterator[Path]:
    for value in values:
        if isinstance(value, Settings):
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
