"""What running a plan would take, without running it."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

from vqalab.store.ledger import Ledger
from vqalab.store.stage import Stage
from vqalab.study.input_notes import input_notes
from vqalab.study.plan import Plan, Slot

_EARLIER_RUNS_READ = 200


def preview(plan: Plan) -> dict[str, Any]:
    """Cells, stages by name, and the disk and time that the missing ones need where known."""
    ledger = plan.ledger
    missing = ledger.missing(goal for cell in plan.known_work() for goal in cell.goals)
    by_title: dict[str, list[Stage]] = defaultdict(list)
    for key, stage in ledger.asked.items():
        if key in missing or ledger.find(stage):
            by_title[stage.title].append(stage)
    stages = []
    for title, named in by_title.items():
        left = [stage for stage in named if stage.key in missing]
        counts = {"name": title, "cached": len(named) - len(left), "missing": len(left)}
        stages.append(counts | _cost(left, ledger))
    return {
        "name": plan.study.name,
        "precision": plan.precision,
        "cells": [slot.identity | {"state": _state(plan, slot)} for slot in plan.slots],
        "searches": [
            {
                "label": search.rows[0].label,
                "split_seed": search.split_seed,
                "done": len(search.trials),
                "trials": search.settings.trials,
            }
            for search in plan.searches
        ],
        "open_sweeps": sum(not slot.cell.is_decided for slot in plan.slots if slot.cell),
        "stages": stages,
        "notes": input_notes(plan),
    }


def _state(plan: Plan, slot: Slot) -> str:
    if slot.cell is None:
        return "members" if slot.row.members else "search"
    return "cached" if plan.is_finished(slot) else "missing"


def _cost(stages: Sequence[Stage], ledger: Ledger) -> dict[str, float | None]:
    """The bytes and seconds of `stages`, from earlier runs of the same stage on as many rows."""
    names = {stage.name for stage in stages}
    earlier = defaultdict(list)
    for name in names:
        for artefact in islice(ledger.workspace.artefacts(name), _EARLIER_RUNS_READ):
            if "dead_end" not in artefact.manifest:
                earlier[artefact.manifest["likeness"]].append(artefact.manifest)
    sizes, times = [], []
    for stage in stages:
        alike = earlier.get(stage.likeness, [])
        sizes.append(stage.expected_bytes or _mean([sum(m["files"].values()) for m in alike]))
        times.append(_mean([manifest["seconds"] for manifest in alike]))
    return {"bytes": _total(sizes), "seconds": _total(times)}


def _mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None


def _total(values: Sequence[float | None]) -> float | None:
    return None if None in values else round(sum(value or 0 for value in values), 1)
