"""Time what a cell costs besides its model, with many cells of a model that takes no time."""

import tempfile
import time
from pathlib import Path
from typing import Any

import vqalab
from vqalab.cluster.connection import connected

STUDY = Path(__file__).with_name("study.yaml")
CELLS = {"small": 100, "large": 1000}
_SEEDS = 5


def measure(size: str) -> dict[str, Any]:
    """Warm up both sides and time them on one Ray. Our time includes planning and the report."""
    count = CELLS[size]
    with tempfile.TemporaryDirectory() as name, connected():
        from benchmarks.cells.baseline import run_grid

        workspace = Path(name) / "workspace"
        warm_up = vqalab.run(STUDY, set={"seeds": [99]}, workspace=workspace)
        started = time.perf_counter()
        results = vqalab.run(STUDY, set=_grid(count), workspace=workspace)
        ours = time.perf_counter() - started
        if results.failures or warm_up.failures:
            raise RuntimeError(results.failures or warm_up.failures)

        split = next(workspace.glob("stages/split/*"))
        run_grid({"grid.model.number": [0], "seeds": [99]}, split, Path(name))
        started = time.perf_counter()
        scores = run_grid(_grid(count), split, Path(name))
        baseline = time.perf_counter() - started

        started = time.perf_counter()
        planned = vqalab.plan(STUDY, set=_grid(10 * count), workspace=workspace)
        planning = time.perf_counter() - started

    tested = [row["metrics"]["accuracy"] for row in results.records if row["split"] == "test"]
    return {
        "ratio": round(baseline / ours, 2),
        "cells": len(tested),
        "seconds_per_cell": round(ours / count, 4),
        "baseline_seconds_per_cell": round(baseline / count, 4),
        "accuracy": round(sum(tested) / count, 2),
        "baseline_accuracy": round(sum(scores) / count, 2),
        "planned_cells": len(planned["cells"]),
        "planning_seconds": round(planning, 1),
    }


def _grid(cells: int) -> dict[str, list[int]]:
    return {"grid.model.number": list(range(cells // _SEEDS)), "seeds": list(range(_SEEDS))}
