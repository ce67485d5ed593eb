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
from vqalab.store.progress import ProgressReporter
from vqalab.store.work_item import ExecutionOptions, StageRun
from vqalab.store.workspace import Workspace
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
SETTINGS = TrainSettings(epochs=2, batch_size=512, schedule="constant", precision="bfloat16")


def measure(size: str) -> dict[str, Any]:
    """Compare the two sides' second epochs. Our first also loads the features and compiles."""
    device = os.environ.get("VQALAB_TEST_DEVICE", "cuda")
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU")
    # On a CPU, the tiny size only checks that the script runs.
    questions, images = SIZES[size] if device == "cuda" else (600, 170)
    with tempfile.TemporaryDirectory() as name:
        data = _random_data(questions, images, Path(name) / "features.npy")
        ours, loss = _train(data, Path(name), device)
        theirs, baseline_loss = baseline.train(data, DESIGN, SETTINGS, device)
    return {
        "ratio": round(theirs[-1] / ours[-1], 2),
        "epoch_seconds": [round(seconds, 2) for seconds in ours],
        "baseline_epoch_seconds": [round(seconds, 2) for seconds in theirs],
        "loss": round(loss, 2),
        "baseline_loss": round(baseline_loss, 2),
        "questions": questions,
        "device": torch.cuda.get_device_name() if device == "cuda" else device,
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


def _train(data: SimpleNamespace, folder: Path, device: str) -> tuple[list[float], float]:
    """Train with vqalab's loop, and return each epoch's seconds and the last loss."""
    tokens = Tokens([], data.words, data.words)
    features = FeatureLoader(MappedRows([data.file]), np.arange(data.images), device)
    questions = Questions(tokens, device, None, data.vectors.numpy(), data.image, features)
    objective = ConceptObjective(questions, ConceptLabels(data.positives, None, data.pool, device))
    starts = []
    expect = objective.expect

    def note_start(*arguments: Any) -> None:  # The epoch before ended by reading its loss.
        starts.append(time.perf_counter())
        expect(*arguments)

    objective.expect = note_start
    progress = ProgressReporter(Workspace(LocalPath(folder)), "vcc")
    checkpoint = LocalPath(folder / "checkpoint")
    run = StageRun(Draft(folder), 0, device, checkpoint, ExecutionOptions(), None, progress)
    facts = fit(run, SETTINGS, lambda: VisualConceptClassifier(**DESIGN), objective, [])
    return np.diff([*starts, time.perf_counter()]).tolist(), facts["curve"][-1]["loss"]
