"""UMAE's peak memory as the dataset and the sweep grow tenfold. Each step is its own process."""

import json
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.stages import run_stages
from vqalab.api.studies import load_plan

SCENES = {"small": 30, "large": 300}
_SETTINGS = 30


def measure(size: str) -> dict[str, Any]:
    """Measure BLIP on `shapes` at 64 px, with its vision model frozen."""
    figures, scenes = {}, SCENES[size]
    with tempfile.TemporaryDirectory() as name:
        for step, times, settings in (
            ("train", 1, 1),
            ("train", 10, 1),
            ("decode", 1, 1),
            ("decode", 10, 1),
            ("decode", 10, 10),
        ):
            arguments = (Path(name), step, times * scenes, settings * _SETTINGS)
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                label = f"{step}, {times}× scenes, {settings}× settings"
                figures[label] = pool.submit(_measure_step, *arguments).result()
    return figures


def _measure_step(folder: Path, step: str, scenes: int, settings: int) -> dict[str, int]:
    """Train or decode in this process, and return the time and the peak memory that it took."""
    masses = [(number + 1) / (settings + 1) for number in range(settings)]
    study = {
        "data": {"format": "shapes", "scenes": scenes, "questions_per_scene": 2},
        "model": {"family": "umae", "image_size": 64, "finetune": "frozen-vision"},
        "train": {"epochs": 1, "lr": 5e-5},
        "decode": {"qa-e": {"strategy": "nucleus", "p": masses, "max_tokens": 12}},
        "score": {"metrics": ["rouge_l"], "tokenizer": "none"},
    }
    (file := folder / "study.yaml").write_text(json.dumps(study))
    plan = load_plan(file, (), folder / "workspace")
    cell = plan.entries[0].cell
    stages = [option.scored[-1].predictions for option in cell.sweeper.sweeps[0].options]
    started = time.perf_counter()
    run_stages(plan.state, stages if step == "decode" else stages[0].dependencies)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"seconds": round(time.perf_counter() - started), "peak_mb": round(peak / 1e6)}
