"""Time an epoch of GVQA's VCC at the size of VQA-CP v2, on random questions and features."""

import os
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from benchmarks.gpu import baseline
from vqalab.data.tokens import Sequences, Tokens
from vqalab.models.classifier.feature_loader import FeatureLoader
from vqalab.models.classifier.questions import Questions
from vqalab.models.gvqa.networks import VisualConceptClassifier
from vqalab.models.gvqa.objectives import ConceptLabels, ConceptObjective
from vqalab.store.arrays import ArrayWriter, MappedRows
from vqalab.store.artefact import Draft
from vqalab.store.paths import LocalPath
from vqalab.store.work_item import ExecutionOptions, StageRun
from vqalab.training.loop import fit
from vqalab.training.settings import TrainSettings

# Each size is a number of questions and a number of images.
SIZES = {"small": (43_800, 12_100), "large": (438_000, 121_000)}
_REGIONS, _WORDS, _POOLS = 196, 15_000, 51
DESIGN = {
    "form": "main",
    "width": 300,
    "channels": 512,
    "embedding": 200,
    "hidden": 512,
    "head": 1000,
    "concepts": 2000,
}
SETTINGS = TrainSettings(epochs=2, schedule="constant", precision="bfloat16")
_PAPERS_BATCH = 512


def measure(size: str) -> dict[str, Any]:
    """Compare the two sides at the default batch size, and at the paper's."""
    device = os.environ.get("VQALAB_TEST_DEVICE", "cuda")
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU")
    # On a CPU, the tiny size only checks that the script runs.
    questions, images = SIZES[size] if device == "cuda" else (600, 170)
    with tempfile.TemporaryDirectory() as name:
        data = _random_data(questions, images, Path(name) / "features.npy")
        default, papers = (
            _compare(data, SETTINGS.model_copy(update={"batch_size": batch}), Path(name), device)
            for batch in (SETTINGS.sized_for(questions).batch_size, _PAPERS_BATCH)
        )
    return default | {
        "at_the_papers_batch_size": papers,
        "questions": questions,
        "device": torch.cuda.get_device_name() if device == "cuda" else device,
    }


def _compare(
    data: SimpleNamespace, settings: TrainSettings, folder: Path, device: str
) -> dict[str, Any]:
    """Compare the second epochs. Our first also loads the features and records its graphs."""
    ours, loss = _train(data, settings, folder, device)
    theirs, baseline_loss = baseline.train(data, DESIGN, settings, device)
    return {
        "ratio": round(theirs[-1] / ours[-1], 2),
        "batch_size": settings.batch_size,
        "epoch_seconds": [round(seconds, 2) for seconds in ours],
        "baseline_epoch_seconds": [round(seconds, 2) for seconds in theirs],
        "loss": round(loss, 2),
        "baseline_loss": round(baseline_loss, 2),
    }


def _random_data(questions: int, images: int, file: Path) -> SimpleNamespace:
    rng, writer = np.random.default_rng(0), ArrayWriter(file, images)
    block = rng.standard_normal((100, _REGIONS, DESIGN["channels"]), np.float32).astype(np.float16)
    for start in range(0, images, len(block)):
        writer.append(block[: images - start])
    lengths = rng.poisson(3, questions) + 1
    return SimpleNamespace(
        file=file,
        image=rng.integers(images, size=questions),
        images=images,
        words=Sequences.of(rng.integers(1, _WORDS, length).tolist() for length in lengths),
        positives=Sequences.of(rng.integers(DESIGN["concepts"], size=(questions, 3)).tolist()),
        pool=rng.integers(_POOLS, size=DESIGN["concepts"]),
        vectors=torch.randn(_WORDS, DESIGN["width"]),
    )


def _train(
    data: SimpleNamespace, settings: TrainSettings, folder: Path, device: str
) -> tuple[list[float], float]:
    """Train with vqalab's loop, and return each epoch's seconds and the last loss."""
    tokens = Tokens([], data.words, data.words)
    features = FeatureLoader(MappedRows([data.file]), np.arange(data.images), device)
    questions = Questions(tokens, device, None, data.vectors.numpy(), data.image, features)
    objective = ConceptObjective(questions, ConceptLabels(data.positives, None, data.pool, device))
    clock = _EpochClock()
    checkpoint = LocalPath(folder / "checkpoint")
    run = StageRun(Draft(folder), 0, device, checkpoint, ExecutionOptions(), None, clock)
    facts = fit(run, settings, lambda: VisualConceptClassifier(**DESIGN), objective, [])
    return np.diff(clock.times).tolist(), facts["curve"][-1]["loss"]


class _EpochClock:
    """Stands in for the progress reporter, and notes when each epoch has ended on the GPU."""

    def __init__(self) -> None:
        self.times = [time.perf_counter()]

    def report(self, line: str) -> bool:
        return False

    def report_epoch(self, metrics: dict[str, Any]) -> None:
        self.times.append(time.perf_counter())
