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
from typing import Any, NamedTuple
from unittest.mock import patch

import vqalab
from benchmarks.stages import run_stages
from benchmarks.utilisation import stand_in
from benchmarks.utilisation.studies import STUDIES, TimedStudy, write_inputs
from vqalab.api import studies
from vqalab.cluster.connection import connected
from vqalab.cluster.hardware import Node
from vqalab.decoding.settings import TASK_TITLES
from vqalab.store.stage import Stage

GPUS = 8
SPEED_UP = {"small": 10, "large": 1}
"""The small size divides every stated time by ten, so that overheads weigh ten times as much."""


class Rehearsal(NamedTuple):
    file: Path
    results: Path
    """The workspace in which the study has been computed."""
    seconds: dict[str, float]
    """Each stage's stated time, by key."""
    gpu_seconds: float
    critical_path: float


def measure(size: str) -> dict[str, Any]:
    """VQALAB_STUDIES may name some of the studies, with commas between them."""
    names = os.environ.get("VQALAB_STUDIES", ",".join(STUDIES)).split(",")
    # Tiny data then has as many shards as a large dataset.
    with tempfile.TemporaryDirectory() as name, patch("vqalab.data.shards._MIN_SHARD_SIZE", 1):
        write_inputs(folder := Path(name))
        rehearsals = {name: _rehearse(STUDIES[name], folder, SPEED_UP[size]) for name in names}
        figures = {name: _time(rehearsal) for name, rehearsal in rehearsals.items()}
    return {"ratio": min(study["ratio"] for study in figures.values()), **figures}


def _time(rehearsal: Rehearsal) -> dict[str, Any]:
    """Run the study with stand-ins on a new Ray, so that no worker is warm."""
    # With so few CPUs no stages share a GPU, which stand-ins that sleep would do for free.
    node, workspace = Node(cpus=2 * GPUS, gpus=GPUS), rehearsal.file.with_suffix(".timed")
    stand_ins = stand_in.StandIns(rehearsal.results, rehearsal.seconds)
    with (
        patch("vqalab.cluster.connection.local_node", lambda: node),
        patch("vqalab.cluster.ray_internals.usable_cpus", lambda: node.cpus),
        # A part then has as many pieces as VCR's. The rehearsal is quicker without them.
        patch.multiple("vqalab.models.umae.stages", ROWS_PER_BLOCK=1, _ROWS_PER_PIECE=1),
        connected(),
        patch("vqalab.cluster.gpu_check.require_usable_gpus"),
        patch("vqalab.cluster.nodes.training_precision", lambda *_: "float32"),
        patch("vqalab.cluster.dispatcher.WorkItem", stand_ins),
        patch("vqalab.api.studies.with_page", lambda results, _: results),
    ):
        import ray

        ray.cloudpickle.register_pickle_by_value(stand_in)  # or each worker would import torch
        vqalab.plan(rehearsal.file, workspace=workspace)  # generates the scenes
        started = time.perf_counter()
        outcome = vqalab.run(rehearsal.file, workspace=workspace)
        taken = time.perf_counter() - started
    if outcome.failures:
        raise RuntimeError(outcome.failures)
    return {
        "ratio": round(max(rehearsal.critical_path, rehearsal.gpu_seconds / GPUS) / taken, 3),
        "seconds": round(taken),
        "gpu_seconds_over_8": round(rehearsal.gpu_seconds / GPUS),
        "critical_path_seconds": round(rehearsal.critical_path),
        "stages": len(rehearsal.seconds),
    }


def _rehearse(study: TimedStudy, folder: Path, speed_up: float) -> Rehearsal:
    """Compute the study for real, and add up its stated times."""
    file, results = study.write(folder), folder / f"{study.name}.results"
    plan = studies.load_plan(file, (), results)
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
            # The pieces of a decoding stage can run on all GPUs at once.
            ends[key] = start + seconds[key] / (GPUS if stage.title in TASK_TITLES else 1)
        critical_path += max(ends.values())
        run_stages(plan.state, list(stages.values()))
        plan.advance()
    return Rehearsal(file, results, seconds, gpu_seconds, critical_path)


def _fraction(stage: Stage, shards: Counter[str], epochs_done: Counter[str]) -> float:
    """Return how much of its stated time a shard takes, or a rung that continues a checkpoint."""
    if stage.kind == "training":
        epochs, before = stage.arguments["settings"].epochs, epochs_done[stage.checkpoint_key]
        epochs_done[stage.checkpoint_key] = stage.budget or epochs
        return ((stage.budget or epochs) - before) / epochs
    return 1 / shards[stage.name] if stage.name != stage.title else 1
