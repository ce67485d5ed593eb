"""Time GVQA's six variants and two SANs, three seeds each, from prepared features and text."""

import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import vqalab
from benchmarks.ablation.inputs import prepare
from vqalab.cluster.connection import connected

STUDY = Path(__file__).with_name("study.yaml")
SIZES: dict[str, list[str]] = {
    "small": [],
    # This size has the paper's 196 regions. It has few epochs, so that it finishes on a CPU, and
    # not every model converges.
    "large": ["features.size=224", "train.epochs=5"],
}


def measure(size: str) -> dict[str, Any]:
    """Time each side from the start of its own Ray to its last test score."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cells = prepare(STUDY, SIZES[size], folder)

        started = time.perf_counter()
        results = vqalab.run(STUDY, set=SIZES[size], workspace=folder / "workspace")
        ours = time.perf_counter() - started
        if results.failures:
            raise RuntimeError(results.failures)

        started = time.perf_counter()
        with connected():
            from benchmarks.ablation.baseline import run_grid

            baseline_scores = run_grid(cells, folder)
        baseline = time.perf_counter() - started

    tested = [record for record in results.records if record["split"] == "test"]
    return {
        "ratio": round(baseline / ours, 2),
        "seconds": round(ours, 1),
        "baseline_seconds": round(baseline, 1),
        "precision": cells[0]["train"].popitem()[1]["precision"],
        "accuracy": _means((record["variant"], record["metrics"]["accuracy"]) for record in tested),
        "baseline_accuracy": _means(baseline_scores),
    }


def _means(scores: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Return the mean score of each variant, and of all of them."""
    by_variant = defaultdict(list)
    for variant, score in scores:
        by_variant[variant].append(score)
        by_variant["all"].append(score)
    return {name: round(statistics.fmean(values), 2) for name, values in sorted(by_variant.items())}
