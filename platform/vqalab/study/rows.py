"""The rows of a table: variants, crossed with the grid, and their ensembles."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from vqalab.errors import nearest_hint
from vqalab.study.document import (
    Document,
    has,
    overlaid,
    plain,
)
from vqalab.study.recipe import BLOCKS, Recipe, RecipeReader
from vqalab.study.schema import MAX_CELLS, StudySchema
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


def spelled(values: Document) -> str:
    """Settings as `key=value, …`, each key as short as tells it apart."""
    short = [re.sub(r"^(model|train|decode)\.", "", key) for key in values]
    keys = short if len(set(short)) == len(short) else list(values)
    return ", ".join(f"{k}={_spelled(v)}" for k, v in zip(keys, values.values(), strict=True))


def _spelled(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False)


def variant_rows(checker: Checker, reader: RecipeReader) -> Iterator[Row]:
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


def crossed_with_grid(
    rows: list[Row], schema: StudySchema, checker: Checker, reader: RecipeReader
) -> list[Row]:
    grid = checker.document.get("grid") or {}
    replicates = len(schema.seeds) * len(schema.split_seeds or [0])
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
        require_offered(key, rows, checker, ["grid", key])
        rows = [new for row in rows for new in crossed(row, key)]
    return rows


def require_offered(key: str, rows: Sequence[Row], checker: Checker, path: list[str]) -> None:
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


def ensemble_rows(rows: Sequence[Row], schema: StudySchema, checker: Checker) -> Iterator[Row]:
    """One for each way in which the members' points of the grid agree."""
    labels = {row.variant: row.variant_label for row in rows}
    taken = set(labels.values())
    for name, settings in schema.ensembles.items():
        path = ["ensembles", name]
        for member in set(settings.members) - labels.keys():
            raise checker.error(
                [*path, "members"], f"no variant '{member}'; {nearest_hint(member, labels)}"
            )
        if max(map(settings.members.count, settings.members)) > len(schema.seeds):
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
