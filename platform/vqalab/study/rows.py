"""The rows of a study's table: its variants, crossed with the grid, and their ensembles."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from vqalab.errors import nearest_hint
from vqalab.models.imported.families import Imported
from vqalab.study.document import Document, has_key, overlay
from vqalab.study.recipe import BLOCKS, Recipe, RecipeReader
from vqalab.study.schema import MAX_CELLS, StudySchema
from vqalab.study.validation import BlockChecker

BORROWED_FROM = "borrowed_from"
"""This key marks a variant whose settings `borrowing.py` has copied from another study."""


@dataclass(frozen=True, eq=False)
class Row:
    """One variant, or one ensemble, at one point of the grid."""

    variant: str
    variant_label: str
    variant_settings: Document
    """The settings that the variant gives itself. Neither the grid nor a search changes them."""
    point: Document
    """The row's value on each axis of the grid that applies to it."""
    recipe: Recipe
    """An ensemble takes its first member's recipe, whose data and scoring it shares."""
    members: tuple["Row", ...] = ()
    combine: str | None = None
    """The rule by which an ensemble combines its members' answers."""
    borrowed_from: str | None = None
    """For a row of another study, which one it is. Neither the grid nor a search applies to it."""

    @property
    def seeds_per_run(self) -> int:
        """The largest number of seeds of one variant that an ensemble holds, or 1."""
        return max(map(self.members.count, self.members), default=1)

    @property
    def is_imported(self) -> bool:
        """Whether it, or a member of it, was made elsewhere, so that it is scored on test alone."""
        return any(isinstance(row.recipe.model, Imported) for row in self.members or [self])

    @property
    def is_fixed(self) -> bool:
        """Whether it is a single run from elsewhere, which no seed changes."""
        models = (row.recipe.model for row in self.members or [self])
        return all(isinstance(model, Imported) and model.runs == 1 for model in models)

    @property
    def label(self) -> str:
        return f"{self.variant_label} ({spelled(self.point)})" if self.point else self.variant_label

    def variant_sets(self, key: str) -> bool:
        """Whether the variant itself gives the dotted `key`, or anything inside it."""
        return has_key(overlay({}, self.variant_settings), key)

    def is_open_to(self, key: str) -> bool:
        """Whether the grid or a search may vary `key`: the row has it, and leaves it unset."""
        # A variant's `features.size` does not fix all of `features`; `document_with` keeps it.
        outside = {k: v for k, v in self.variant_settings.items() if not k.startswith(f"{key}.")}
        fixed = overlay({}, outside)
        # An axis `train.vcc.lr` would hide a variant's `train.lr`.
        common_key = re.sub(r"^train\.[^.]+\.", "train.", key)
        is_fixed = has_key(fixed, key) or has_key(fixed, common_key) or self.borrowed_from
        return self.recipe.has_setting(key) and not is_fixed

    def document_with(self, values: Document) -> Document:
        """Return the row's settings with `values`. The variant's keys survive a replaced block."""
        blocks = tuple(f"{key}." for key in values)
        inside = {k: v for k, v in self.variant_settings.items() if k.startswith(blocks)}
        return overlay(self.recipe.checker.document, values | inside)

    def agrees_with(self, point: Document) -> bool:
        """Whether the row has the same value as `point` on every axis that both have."""
        return all(point.get(key, value) == value for key, value in self.point.items())


def spelled(values: Document) -> str:
    """Format settings as `lr=0.1, clusters=25`."""
    pairs = zip(short_keys(values), values.values(), strict=True)
    return ", ".join(f"{key}={format_value(value)}" for key, value in pairs)


def short_keys(values: Document) -> list[str]:
    """Return the dotted keys without their blocks, unless they would then clash."""
    keys = [re.sub(r"^(model|train|decode)\.", "", key) for key in values]
    return keys if len(set(keys)) == len(keys) else list(values)


def format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def variant_rows(checker: BlockChecker, reader: RecipeReader) -> list[Row]:
    """Return a row for each variant. A study without variants has one, named after its family."""
    base = {key: value for key, value in checker.document.items() if key in BLOCKS}
    variants = checker.document.get("variants")
    if not variants:
        recipe = reader.read(base)
        name = recipe.family.rpartition(":")[2]
        return [Row(name, name, {}, {}, recipe)]
    rows, labels = [], set()
    for name, block in variants.items():
        settings = dict(block or {})
        label, path = settings.pop("label", name), ["variants", name, "label"]
        if not isinstance(label, str | int | float):
            raise checker.error(path, "expected text")
        if label in labels:
            raise checker.error(path, f"another variant is also '{label}'")
        labels.add(label)
        origin, label = settings.pop(BORROWED_FROM, None), " ".join(str(label).split())
        recipe = reader.read(overlay(base, settings))
        rows.append(Row(str(name), label, settings, {}, recipe, borrowed_from=origin))
    return rows


def cross_with_grid(
    rows: list[Row], schema: StudySchema, checker: BlockChecker, reader: RecipeReader
) -> list[Row]:
    """Return each row at every combination of values of the axes that it is open to."""
    grid = checker.document.get("grid") or {}
    replicates = len(schema.seeds) * len(schema.split_seeds or [0])
    size = len(rows) * replicates * math.prod(map(len, grid.values()))
    if size > MAX_CELLS:
        raise checker.error(["grid"], f"{size:,} cells are more than the limit of {MAX_CELLS:,}")

    def along_axis(row: Row, key: str) -> Iterator[Row]:
        if not row.is_open_to(key):
            yield row
            return
        for value in grid[key]:
            recipe = reader.read(row.document_with({key: value}))
            yield replace(row, point=row.point | {key: value}, recipe=recipe)

    for key in sorted(grid, key=_axis_priority, reverse=True):
        require_open_row(key, rows, checker, ["grid", key])
        rows = [crossed for row in rows for crossed in along_axis(row, key)]
    return rows


def _axis_priority(key: str) -> tuple[bool, ...]:
    """Rank highest the axes that decide which other settings exist, since they must go first."""
    return key in ("model", "model.family"), key.startswith("model"), key.endswith(".strategy")


def require_open_row(key: str, rows: Sequence[Row], checker: BlockChecker, path: list[str]) -> None:
    """Refuse a key of the grid or the search, written at `path`, that no row is open to."""
    if any(row.is_open_to(key) for row in rows):
        return
    if any(row.recipe.has_setting(key) for row in rows):
        raise checker.error(path, "has no effect, because every variant that has it sets it")
    # Suggest the settings whose dotted keys differ from this one in a single step.
    steps = key.split(".")
    similar = {
        ".".join([*steps[:depth], name, *steps[depth + 1 :]])
        for row in rows
        for depth in range(len(steps))
        for name in row.recipe.keys_at(steps[:depth])
    }
    valid = [other for other in similar if any(row.recipe.has_setting(other) for row in rows)]
    raise checker.unknown_key(path, valid or BLOCKS)


def ensemble_rows(rows: Sequence[Row], schema: StudySchema, checker: BlockChecker) -> Iterator[Row]:
    """Yield a row for each ensemble at each point of the grid that its members agree on."""
    variants, labels = {row.variant for row in rows}, {row.variant_label for row in rows}
    for name, settings in schema.ensembles.items():
        path = ["ensembles", name]
        for member in settings.members:
            if member not in variants:
                hint = nearest_hint(member, variants)
                raise checker.error([*path, "members"], f"no variant '{member}'; {hint}")
        if max(map(settings.members.count, settings.members)) > len(schema.seeds):
            raise checker.error(path, "a repeated member stands for another seed; list more seeds")
        label = " ".join((settings.label or name).split())
        if settings.combine == "oracle":
            label += " (oracle bound)"
        if name in variants or label in labels:
            raise checker.error(path, "another row has the same id or label")
        labels.add(label)
        for point, members in _member_combinations(settings.members, rows):
            if len({row.recipe.data for row in members}) > 1:
                raise checker.error(path, "its members must have the same `data`")
            if settings.combine == "product" and any(row.recipe.decoded_tasks for row in members):
                cause = "a generator's beams would rule out all other answers; use mean or fitted"
                raise checker.error([*path, "combine"], cause)
            if settings.combine in ("product", "fitted") and any(r.is_imported for r in members):
                cause = "a file or a bundle gives only its best answers on test; use mean or oracle"
                raise checker.error([*path, "combine"], cause)
            if any(row.is_fixed and members.count(row) > 1 for row in members):
                raise checker.error(path, "a single file or a bundle has no other seed to repeat")
            yield Row(name, label, {}, point, members[0].recipe, members, settings.combine)


def _member_combinations(
    variants: Sequence[str], rows: Sequence[Row]
) -> list[tuple[Document, tuple[Row, ...]]]:
    """Return each way to pick one row per variant at agreeing points, with their joint point."""
    combinations: list[tuple[Document, tuple[Row, ...]]] = [({}, ())]
    for variant in variants:
        combinations = [
            (point | row.point, (*members, row))
            for point, members in combinations
            for row in rows
            if row.variant == variant and row.agrees_with(point)
        ]
    return combinations
