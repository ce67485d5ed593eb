"""A study: its file read, checked and expanded into the rows of a table."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vqalab.data.settings import Mix
from vqalab.errors import nearest_hint
from vqalab.models.families import FAMILIES
from vqalab.study.document import (
    Document,
    has,
    overlaid,
    parse_override,
    plain,
    read_document,
    revised,
)
from vqalab.study.recipe import BLOCKS, Recipe, RecipeReader, stage_blocks
from vqalab.study.schema import MAX_CELLS, Outline
from vqalab.study.validation import Checker


@dataclass(frozen=True, eq=False)
class Row:
    """One variant at one point of the grid."""

    variant: str
    variant_label: str
    own: Document
    """What the variant sets itself, which neither the grid nor a search changes."""
    point: Document
    recipe: Recipe
    """For an ensemble, its first member's, whose data and scoring it shares."""
    members: tuple["Row", ...] = ()
    combine: str | None = None

    @property
    def seeds_per_run(self) -> int:
        """How many seeds of one variant an ensemble holds."""
        return max(map(self.members.count, self.members), default=1)

    @property
    def label(self) -> str:
        return f"{self.variant_label} ({spelled(self.point)})" if self.point else self.variant_label

    def is_open_to(self, key: str) -> bool:
        above = {own: value for own, value in self.own.items() if not own.startswith(f"{key}.")}
        # A variant's `train.lr` would be hidden by an axis `train.vcc.lr`.
        general = re.sub(r"^train\.[^.]+\.", "train.", key)
        fixed = overlaid({}, above)
        return self.recipe.offers(key) and not has(fixed, key) and not has(fixed, general)

    def document_with(self, values: Document) -> Document:
        """The row's settings with `values`. What it sets inside a replaced block stays."""
        blocks = tuple(f"{key}." for key in values)
        inside = {own: value for own, value in self.own.items() if own.startswith(blocks)}
        return overlaid(self.recipe.document, values | inside)


@dataclass(frozen=True)
class Study:
    outline: Outline
    rows: list[Row]
    reader: RecipeReader
    ensembles: list[Row]

    @classmethod
    def load(cls, file: str | Path, overrides: Sequence[str] = ()) -> "Study":
        document = read_document(Path(os.path.expanduser(file)))  # noqa: PTH111
        for override in map(parse_override, overrides):
            document = _without_axes(revised(document, override), override)
        checker = Checker(document, str(file))
        shape = {key: value for key, value in document.items() if key not in BLOCKS}
        shape = {key: value for key, value in shape.items() if value is not None}
        default_name = re.sub(r"[^A-Za-z0-9_]+", "-", Path(file).stem).strip("-_") or "study"
        outline = checker.validate(
            Outline, {"name": default_name} | shape, also_valid=[*BLOCKS, "extends"]
        )
        reader = RecipeReader(str(file))
        rows = list(_variant_rows(checker, reader))
        rows = _crossed_with_grid(rows, outline, checker, reader)
        study = cls(outline, rows, reader, list(_ensemble_rows(rows, outline, checker)))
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

    def require_data(self) -> None:
        for row, data in ((r, own) for r in self.rows for own in r.recipe.data.members):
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
        """A study's `train` may stand unused, so that one `--set` can turn finetuning off."""
        for row in self.rows:
            for key in row.recipe.model.idle_keys():
                others = [] if has(overlaid({}, row.own), key) else self.rows
                is_used = key.startswith("train") or any(own.recipe.offers(key) for own in others)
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
        _require_offered(key, self.rows, checker, path)
        for row in self.rows:
            for value in values:
                self.tuned(row, {key: value})


def spelled(values: Document) -> str:
    """Settings as `key=value, …`, each key as short as tells it apart."""
    short = [re.sub(r"^(model|train|decode)\.", "", key) for key in values]
    keys = short if len(set(short)) == len(short) else list(values)
    return ", ".join(f"{k}={_spelled(v)}" for k, v in zip(keys, values.values(), strict=True))


def _spelled(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False)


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


def _variant_rows(checker: Checker, reader: RecipeReader) -> Iterator[Row]:
    base = {key: value for key, value in checker.document.items() if key in BLOCKS}
    variants = checker.document.get("variants")
    if not variants:
        recipe = reader.read(base)
        name = recipe.family.rpartition(":")[2]
        yield Row(name, name, {}, {}, recipe)
        return
    labels = set()
    for variant, entries in variants.items():
        changes = dict(entries or {})
        label = changes.pop("label", variant)
        if not isinstance(label, str | int | float):
            raise checker.error(["variants", variant, "label"], "expected text")
        if label in labels:
            raise checker.error(
                ["variants", variant, "label"], f"another variant is also '{label}'"
            )
        labels.add(label)
        recipe = reader.read(overlaid(base, changes))
        yield Row(str(variant), " ".join(str(label).split()), changes, {}, recipe)


def _crossed_with_grid(
    rows: list[Row], outline: Outline, checker: Checker, reader: RecipeReader
) -> list[Row]:
    grid = checker.document.get("grid") or {}
    replicates = len(outline.seeds) * len(outline.split_seeds or [0])
    # The model decides which other settings exist, and its family which of the model's do.
    # So does a decoding strategy.
    first = ("model", "model.family")
    axes = sorted(grid, key=lambda k: (k not in first, k[:5] != "model", k[-9:] != ".strategy"))
    size = replicates * len(rows)
    for key in axes:
        size *= len(grid[key])
    if size > MAX_CELLS:
        raise checker.error(["grid"], f"{size:,} cells are more than the limit of {MAX_CELLS:,}")

    def crossed(row: Row, key: str) -> Iterator[Row]:
        if not row.is_open_to(key):
            yield row
            return
        for value in grid[key]:
            recipe = reader.read(row.document_with({key: value}))
            yield replace(row, point=row.point | {key: value}, recipe=recipe)

    for key in axes:
        _require_offered(key, rows, checker, ["grid", key])
        rows = [new for row in rows for new in crossed(row, key)]
    return rows


def _require_offered(key: str, rows: Sequence[Row], checker: Checker, path: list[str]) -> None:
    if any(row.is_open_to(key) for row in rows):
        return
    if any(row.recipe.offers(key) for row in rows):
        raise checker.error(path, "has no effect, because every variant that has it sets it")
    steps = key.split(".")
    valid = {
        ".".join([*steps[:depth], name, *steps[depth + 1 :]])
        for row in rows
        for depth in range(len(steps))
        for name in row.recipe.keys_at(steps[:depth])
    }
    raise checker.unknown(
        path, [k for k in valid if any(r.recipe.offers(k) for r in rows)] or BLOCKS
    )


def _ensemble_rows(rows: Sequence[Row], outline: Outline, checker: Checker) -> Iterator[Row]:
    """One for each way in which the members' points of the grid agree."""
    labels = {row.variant: row.variant_label for row in rows}
    taken = set(labels.values())
    for name, settings in outline.ensembles.items():
        path = ["ensembles", name]
        for member in set(settings.members) - labels.keys():
            raise checker.error(
                [*path, "members"], f"no variant '{member}'; {nearest_hint(member, labels)}"
            )
        if max(map(settings.members.count, settings.members)) > len(outline.seeds):
            raise checker.error(path, "a repeated member stands for another seed; list more seeds")
        label = " ".join((settings.label or name).split())
        label += " (oracle bound)" * (settings.combine == "oracle")
        if name in labels or label in taken:
            raise checker.error(path, "another row has the same id or label")
        taken.add(label)
        groups: list[tuple[Document, tuple[Row, ...]]] = [({}, ())]
        for member in settings.members:
            groups = [
                (point | row.point, (*members, row))
                for point, members in groups
                for row in rows
                if row.variant == member
                and all(point.get(key, value) == value for key, value in row.point.items())
            ]
        for point, members in groups:
            if len({row.recipe.data for row in members}) > 1:
                raise checker.error(path, "its members must have the same `data`")
            if settings.combine == "product" and any(row.recipe.decoded_tasks for row in members):
                cause = "a generator's beams would rule out all other answers; use mean or fitted"
                raise checker.error([*path, "combine"], cause)
            yield Row(name, label, {}, point, members[0].recipe, members, settings.combine)
