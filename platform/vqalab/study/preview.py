"""What running a plan would take, without running it."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

from vqalab.store.cache import StageCache
from vqalab.store.stage import Stage
from vqalab.study.input_notes import input_notes
from vqalab.study.plan import Plan, TableEntry

_EARLIER_RUNS_READ = 200


def preview(plan: Plan) -> dict[str, Any]:
    """Return the plan's cells, searches and stages, with the disk and time still needed."""
    cache = plan.cache
    missing = cache.missing(goal for work in plan.known_work() for goal in work.goals)
    by_title: dict[str, list[Stage]] = defaultdict(list)
    for key, stage in plan.state.requested.items():
        if key in missing or cache.find(stage):
            by_title[stage.title].append(stage)
    stages = []
    for title, group in by_title.items():
        to_run = [stage for stage in group if stage.key in missing]
        counts = {"name": title, "cached": len(group) - len(to_run), "missing": len(to_run)}
        stages.append(counts | _estimate_cost(to_run, cache))
    return {
        "name": plan.study.name,
        "precision": plan.precision,
        "cells": [entry.identity | {"state": _state(plan, entry)} for entry in plan.entries],
        "searches": [
            {
                "label": search.rows[0].label,
                "split_seed": search.split_seed,
                "done": len(search.trials),
                "trials": search.settings.trials,
            }
            for search in plan.searches
        ],
        "open_sweeps": sum(not cell.sweeper.is_decided for cell in plan.cells),
        "open_comparisons": sum(c.is_open for c in plan.schedule.comparisons)
        if plan.schedule
        else 0,
        "stages": stages,
        "gpu_memory": _gpu_memory(plan),
        "notes": input_notes(plan),
    }


def _gpu_memory(plan: Plan) -> list[dict[str, Any]]:
    """Return the estimate for each row that has work left, if its family can make one."""
    models = [entry.cell.model for entry in plan.entries if _state(plan, entry) == "missing"]  # type: ignore[union-attr]
    models += [run.model for search in plan.searches for run in search.waiting_for]
    by_label = {member.row.label: member for model in models for member in model.members}
    resources, rows = plan.study.schema.resources, []
    for label, model in by_label.items():
        settings = (s for route in model.routes for t in route for s in model.recipe.decode.of(t))
        beams = max((setting.num_hypotheses for setting in settings), default=1)
        family = model.recipe.model
        if memory := family.gpu_memory(model.setup, resources.options, resources.workers, beams):
            rows.append({"label": label} | memory._asdict())
    return rows


def _state(plan: Plan, entry: TableEntry) -> str:
    """Return `cached` or `missing`, or else what the entry waits for: `members` or `search`."""
    if entry.cell is None:
        return "members" if entry.row.members else "search"
    return "cached" if plan.is_finished(entry) else "missing"


def _estimate_cost(stages: Sequence[Stage], cache: StageCache) -> dict[str, float | None]:
    """Estimate the bytes and seconds of `stages` from earlier runs of the same cost class."""
    earlier = defaultdict(list)
    for name in {stage.name for stage in stages}:
        for artefact in islice(cache.workspace.artefacts(name), _EARLIER_RUNS_READ):
            if not artefact.permanent_failure:
                # Manifests store the cost class as "likeness".
                earlier[artefact.manifest["likeness"]].append(artefact.manifest)
    sizes, times = [], []
    for stage in stages:
        manifests = earlier.get(stage.cost_class, [])
        sizes.append(stage.expected_bytes or _mean([sum(m["files"].values()) for m in manifests]))
        pieces = cache.pieces_of(stage)
        share_left = sum(not cache.find(piece) for piece in pieces) / len(pieces) if pieces else 1
        times.append(_mean([manifest["seconds"] * share_left for manifest in manifests]))
    return {"bytes": _total(sizes), "seconds": _total(times)}


def _mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None


def _total(values: Sequence[float | None]) -> float | None:
    """Return the sum, or None if any value is unknown."""
    return None if None in values else round(sum(value or 0 for value in values), 1)
