"""The effects of a study's grid, for each variant that it reaches, with their tables and notes."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from vqalab.metrics.statistics import Estimate
from vqalab.report.contrasts import Contrast, Factorial, corrected
from vqalab.report.summary import GRID_METRICS, RowSummary, split_blocks
from vqalab.report.table import ABSENT, Table, format_interval, format_p, group_by, listed
from vqalab.study.document import plain
from vqalab.study.records import JsonDict
from vqalab.study.rows import format_value, short_keys
from vqalab.study.study import Study

_METRIC_NAMES = {"accuracy": "accuracy", "multiple_choice": "choice accuracy", "s_e": "S_E"}


@dataclass(frozen=True)
class VariantGrid:
    """One variant's scores on one metric, over the axes that reach it."""

    variant: str
    label: str
    axes: dict[str, list[Any]]
    """The values of each axis that has several, in the study file's order."""
    design: Factorial


def variant_grids(study: Study, block: Sequence[RowSummary], metric: str) -> list[VariantGrid]:
    """Return a grid for each variant of one table that has a score and that some axis reaches."""
    by_variant = defaultdict(list)
    for summary in block:
        by_variant[summary.row.variant].append(summary)
    grids = []
    for variant, summaries in by_variant.items():
        reached = {key for summary in summaries for key in summary.row.point}
        axes = {k: plain(v) for k, v in study.schema.grid.items() if k in reached and len(v) > 1}
        if not axes or not any(metric in summary.samples for summary in summaries):
            continue
        # A value may be a list, and `1 == True`, so values are told apart by their JSON.
        level_of = {key: {json.dumps(v): n for n, v in enumerate(axes[key])} for key in axes}
        runs = {}
        for summary in summaries:
            point = summary.row.point
            levels = (level_of[k][json.dumps(point[k])] if k in point else None for k in axes)
            runs[tuple(levels)] = summary.samples.get(metric, [])
        row, sizes = summaries[0].row, [len(values) for values in axes.values()]
        design = Factorial(sizes, runs, row.seeds_per_run, len(study.schema.seeds))
        grids.append(VariantGrid(variant, row.variant_label, axes, design))
    return grids


def grid_effects(study: Study, summaries: Sequence[RowSummary]) -> list[JsonDict]:
    """Return `Results.effects`. Each p is corrected over its dataset's and metric's effects."""
    effects, looks = [], len(study.sequential.looks) if study.sequential else 1
    for block in split_blocks(summaries).values():
        for metric in GRID_METRICS:
            if metric != "accuracy" and all(_is_accuracy(summary, metric) for summary in block):
                continue
            names = {"dataset": block[0].block or None, "metric": metric}
            family: list[JsonDict] = [
                {"variant": grid.variant, "label": grid.label} | names | _as_json(contrast, grid)
                for grid in variant_grids(study, block, metric)
                for contrast in grid.design.contrasts()
            ]
            p_values = corrected([effect["p"] for effect in family], looks)
            effects += [effect | {"p": p} for effect, p in zip(family, p_values, strict=True)]
    return effects


def _is_accuracy(summary: RowSummary, metric: str) -> bool:
    """Whether the metric says nothing of the row that its accuracy does not."""
    return metric not in summary.test or summary.test[metric] == summary.test.get("accuracy")


def _as_json(contrast: Contrast, grid: VariantGrid) -> JsonDict:
    keys = [list(grid.axes)[axis] for axis in contrast.axes]
    effect = contrast.estimate
    return {
        "kind": "main" if len(keys) == 1 else "interaction",
        "axes": list(map(str, keys)),
        "from": [grid.axes[key][0] for key in keys],
        "to": [grid.axes[key][level] for key, level in zip(keys, contrast.levels, strict=True)],
        "effect": effect.mean if effect else None,
        "half_width": effect.half_width if effect else None,
        "standard_error": effect.standard_error if effect else None,
        "p": effect.p if effect else None,
        "seeds": contrast.seeds,
        "settings": contrast.settings,
        "settings_wanted": contrast.settings_wanted,
    }


def effect_tables(study: Study, effects: Sequence[JsonDict]) -> Iterator[Table]:
    """Yield a table for each dataset and metric."""
    families = group_by(_worth_showing(study, effects), "dataset", "metric")
    for (dataset, metric), family in families.items():
        columns = {
            "Variant": [effect["label"] for effect in family],
            "Change": [_describe(effect, study) for effect in family],
            "Seeds": [str(effect["seeds"] or ABSENT) for effect in family],
            "Settings": list(map(_format_settings, family)),
            "Effect": list(map(_format_effect, family)),
            "p (Holm)": [format_p(effect["p"]) for effect in family],
        }
        title = f"Effects of the grid on test {_METRIC_NAMES[metric]}"
        yield Table.from_columns(f"{title} on {dataset}" if dataset else title, columns, 2)


def _worth_showing(study: Study, effects: Sequence[JsonDict]) -> Sequence[JsonDict]:
    """Return the effects, unless they are the first table's differences over again."""
    first = study.rows[0].variant
    is_repeat = len(study.schema.grid) == 1 and all(e["variant"] == first for e in effects)
    return [] if is_repeat else effects


def _describe(effect: JsonDict, study: Study) -> str:
    names = dict(zip(study.schema.grid, short_keys(study.schema.grid), strict=True))
    changes = zip(effect["axes"], effect["from"], effect["to"], strict=True)
    return " × ".join(f"{names[k]} {format_value(a)} → {format_value(b)}" for k, a, b in changes)


def _format_settings(effect: JsonDict) -> str:
    used, wanted = effect["settings"], effect["settings_wanted"]
    return str(used) if used == wanted else f"{used}/{wanted}"


def _format_effect(effect: JsonDict) -> str:
    if effect["effect"] is None:
        return ABSENT
    estimate = _estimate(effect)
    return format_interval(estimate, "+") + ("*" if estimate.is_significant else "")


def _estimate(effect: JsonDict) -> Estimate:
    return Estimate(effect["effect"], effect["half_width"], p=effect["p"])


def effect_findings(study: Study, effects: Sequence[JsonDict], block: str) -> Iterator[str]:
    """Say which of the grid's effects on one table's accuracy are significant."""
    tested = [
        effect
        for effect in _worth_showing(study, effects)
        if (effect["dataset"] or "", effect["metric"]) == (block, "accuracy")
        and effect["p"] is not None
    ]
    if found := [effect for effect in tested if _estimate(effect).is_significant]:
        largest = max(found, key=lambda effect: abs(effect["effect"]))
        which = f"largest of the grid's {len(found)} significant effects"
        yield (
            f"The {which if len(found) > 1 else 'only significant effect of the grid'} is that of "
            f"{_describe(largest, study)} in {largest['label']}, at "
            f"{format_interval(_estimate(largest), '+')} points."
        )
    elif tested:
        yield "No effect of the grid is significant."


def effect_notes(study: Study, effects: Sequence[JsonDict]) -> Iterator[str]:
    """Say what the effects mean, and what they leave out."""
    if not _worth_showing(study, effects):
        return
    note = (
        "An effect is the paired gain from its change, averaged over the settings of the other "
        "axes; its p is Holm-corrected over its own table"
    )
    note += ", and for the looks at the seeds." if study.sequential else "."
    if any(effect["kind"] == "interaction" for effect in effects):
        note += " A × B is how much more A gains after B than before it."
    yield note
    if any(effect["settings"] < effect["settings_wanted"] for effect in effects):
        yield (
            "An effect leaves out the settings whose rows lack runs, or were tested on other "
            "questions, and holds only for the rest."
        )
    variants = dict.fromkeys(row.variant_label for row in study.table_rows)
    for key in study.schema.grid:
        reached = {row.variant_label for row in study.table_rows if key in row.point}
        if others := [label for label in variants if label not in reached]:
            yield f"The grid's {key} does not reach {listed(others)}."
