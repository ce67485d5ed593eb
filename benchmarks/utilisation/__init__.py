"""How busy the real planner and executor keep eight logical GPUs.

Each study is first computed for real on tiny data. Then it runs again on Ray, where a stand-in for
each stage takes the stated time and copies that first result. The ratio is the shortest possible
time, which is the longer of the critical path and an eighth of the GPU work, over the time taken.
"""

import os
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any
from unittest.mock import patch

import vqalab
from benchmarks.stages import run_stages
from benchmarks.utilisation.stand_in import stand_in_class
from benchmarks.utilisation.studies import STUDIES, TimedStudy, write_inputs
from vqalab.api import studies
from vqalab.cluster.connection import connected
from vqalab.cluster.hardware import Node
from vqalab.store.stage import Stage

GPUS = 8
SPEED_UP = {"small": 5, "large": 1}
"""The small size divides every stated time by five, so that overheads weigh five times as much."""


def measure(size: str) -> dict[str, Any]:
    """VQALAB_STUDIES may name some of the studies, with commas between them."""
    names = os.environ.get("VQALAB_STUDIES", ",".join(STUDIES)).split(",")
    node = Node(cpus=2 * GPUS, gpus=GPUS)
    with (
        tempfile.TemporaryDirectory() as folder,
        patch("vqalab.data.shards._SMALLEST_SHARD", 1),  # as many shards as a large dataset has
        patch("vqalab.cluster.connection.local_node", lambda: node),
        patch("vqalab.cluster.ray_internals.usable_cpus", lambda: node.cpus),
        patch("vqalab.cluster.nodes.training_precision", lambda *_: "float32"),
        connected(),
    ):
        write_inputs(Path(folder))
        figures = {name: _run(STUDIES[name], Path(folder), SPEED_UP[size]) for name in names}
    return {"ratio": min(study["ratio"] for study in figures.values()), **figures}


def _run(study: TimedStudy, folder: Path, speed_up: float) -> dict[str, Any]:
    file, results = study.write(folder), folder / f"{study.name}-results"
    seconds, gpu_seconds, critical_path = _rehearse(study, file, results, speed_up)
    with patch("vqalab.cluster.dispatcher.WorkItem", stand_in_class(results, seconds)):
        workspace = folder / f"{study.name}-timed"
        vqalab.plan(file, workspace=workspace)  # generates the scenes
        with patch("vqalab.api.studies.with_page", lambda results, _: results):
            started = time.perf_counter()
            outcome = vqalab.run(file, workspace=workspace)
            taken = time.perf_counter() - started
    if outcome.failures:
        raise RuntimeError(outcome.failures)
    return {
        "ratio": round(max(critical_path, gpu_seconds / GPUS) / taken, 3),
        "seconds": round(taken),
        "gpu_seconds_over_8": round(gpu_seconds / GPUS),
        "critical_path_seconds": round(critical_path),
        "stages": len(seconds),
    }


def _rehearse(
    study: TimedStudy, file: Path, workspace: Path, speed_up: float
) -> tuple[dict[str, float], float, float]:
    """Compute the study. Return each stage's stated time, the GPU's total and the critical path."""
    plan = studies.load_plan(file, (), workspace)
    seconds: dict[str, float] = {}
    gpu_seconds = critical_path = 0.0
    epochs_done = Counter[str]()
    # What a search or a sweep asks for next is known only once the round before it has ended.
    while work := plan.runnable():
        stages = plan.cache.missing(goal for unit in work for goal in unit.goals)
        shards, ends = Counter(stage.name for stage in stages.values()), dict[str, float]()
        for key, stage in stages.items():
            fraction = _fraction(stage, shards, epochs_done)
            seconds[key] = study.seconds(stage) * fraction / speed_up
            gpu_seconds += 0 if stage.kind == "light" else seconds[key]
            start = max((ends.get(before.key, 0) for before in stage.dependencies), default=0)
            ends[key] = start + seconds[key]
        critical_path += max(ends.values())
        run_stages(plan.state, list(stages.values()))
        plan.advance()
    return seconds, gpu_seconds, critical_path


def _fraction(stage: Stage, shards: Counter[str], epochs_done: Counter[str]) -> float:
    """Return how much of its stated time a shard takes, or a rung that continues a checkpoint."""
    if stage.kind == "training":
        epochs, before = stage.arguments["settings"].epochs, epochs_done[stage.checkpoint_key]
        epochs_done[stage.checkpoint_key] = stage.budget or epochs
        return ((stage.budget or epochs) - before) / epochs
    return 1 / shards[stage.name] if stage.name != stage.title else 1
