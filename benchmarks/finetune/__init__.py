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

        # The baseline goes first, because our side changes how this process allocates memory.
        started = time.perf_counter()
        baseline_loss = finetune(splits, local_precision(use_gpu=True), folder / "baseline")
        baseline = time.perf_counter() - started

        # Both sides shuffle freely. Grouping by image is faster, but learns less from a step.
        started = time.perf_counter()
        plan = load_plan(study, (), folder / "workspace")
        stage = plan.entries[0].cell.model.trained["umae"]
        run_stages(plan.state, [stage], device)
        ours = time.perf_counter() - started
        facts = plan.cache.artefact(stage).facts

    return {
        "ratio": round(baseline / ours, 2),
        "seconds": round(ours, 1),
        "baseline_seconds": round(baseline, 1),
        "precision": plan.precision,
        "instances": facts["instances"],
        "validation_loss": round(-facts["curve"][-1]["score"] / 100, 3),
        "baseline_validation_loss": round(baseline_loss, 3),
    }
