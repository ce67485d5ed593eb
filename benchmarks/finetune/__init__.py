"""Finetuning BLIP's text encoder and decoder on the three tasks, from images on disk."""

import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks.aokvqa import write_study
from benchmarks.finetune.baseline import finetune
from benchmarks.stages import run_stages
from vqalab.api.studies import load_plan
from vqalab.cluster.hardware import local_precision

SIZES = {"small": {"train": 48, "val": 12}, "large": {"train": 160, "val": 24}}


def measure(size: str) -> dict[str, Any]:
    """Time each side in this process, from loading the model to its validated, saved weights.

    There is one epoch. With more, our side would not run the vision model again.
    """
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        study, splits = write_study(folder, SIZES[size] | {"test": 1})

        # The baselines go first, because our side changes how this process allocates memory.
        baseline, baseline_loss = _time_baseline(splits, folder, caches_vision=False)
        cached, cached_loss = _time_baseline(splits, folder, caches_vision=True)

        # Both sides shuffle freely. Grouping by image is faster, but learns less from a step.
        started = time.perf_counter()
        plan = load_plan(study, (), folder / "workspace")
        stage = plan.entries[0].cell.model.trained["umae"]
        run_stages(plan.state, [stage], device)
        ours = time.perf_counter() - started
        facts = plan.cache.artefact(stage).facts

    return {
        "ratio": round(baseline / ours, 2),
        "ratio_to_cached_vision": round(cached / ours, 2),
        "seconds": round(ours, 1),
        "baseline_seconds": round(baseline, 1),
        "cached_vision_seconds": round(cached, 1),
        "precision": plan.precision,
        "instances": facts["instances"],
        "validation_loss": round(-facts["curve"][-1]["score"] / 100, 3),
        "baseline_validation_loss": round(baseline_loss, 3),
        "cached_vision_validation_loss": round(cached_loss, 3),
    }


def _time_baseline(
    splits: dict[str, list[dict]], folder: Path, *, caches_vision: bool
) -> tuple[float, float]:
    """Return a baseline's seconds and its validation loss."""
    precision, started = local_precision(use_gpu=True), time.perf_counter()
    loss = finetune(splits, precision, folder / "baseline", caches_vision=caches_vision)
    return time.perf_counter() - started, loss
