"""An epoch of GVQA's VCC at the size of VQA-CP v2, on random questions and features."""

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
from vqalab.models.classifier.questions import Questions
from vqalab.models.gvqa.networks import VisualConceptClassifier
from vqalab.models.gvqa.objectives import ConceptObjective
from vqalab.store.arrays import ArrayWriter, MappedRows
from vqalab.store.artefact import Draft
from vqalab.store.paths import LocalPath
from vqalab.store.progress import ProgressReporter
from vqalab.store.work_item import ExecutionOptions, StageRun
from vqalab.store.workspace import Workspace
from vqalab.training.loop import fit
from vqalab.training.settings import TrainSettings

SIZES = {"small": (43_800, 12_100), "large": (438_000, 121_000)}  # questions, images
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
    """Each side's second epoch is timed. Our first also loads the features and compiles."""
    device = os.environ.get("VQALAB_TEST_DEVICE", "cuda")
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU")
    questions, images = SIZES[size] if device == "cuda" else (600, 170)  # only to check the script
    with tempfile.TemporaryDirectory() as name:
        data = _random_data(questions, images, Path(name) / "features.npy")
        ours, loss = _train(data, Path(name), device)
        theirs, baseline_loss = baseline.train(data, DESIGN, SETTINGS, device)
    return {
        "ratio": round(theirs[-1] / ours[-1], 2),
        "epoch_seconds": [round(own, 2) for own in ours],
        "baseline_epoch_seconds": [round(own, 2) for own in theirs],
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
        words=Sequences.of(rng.integers(1, _WORDS, own).tolist() for own in lengths),
        positives=Sequences.of(rng.integers(DESIGN["concepts"], size=(questions, 3)).tolist()),
        pool=rng.integers(_POOLS, size=DESIGN["concepts"]),
        vectors=torch.randn(_WORDS, DESIGN["width"]),
    )


def _train(data: SimpleNamespace, folder: Path, device: str) -> tuple[list[float], float]:
    questions = Questions({"features": SimpleNamespace(grids=MappedRows([data.file]))}, device)
    questions.tokens = Tokens([], data.words, data.words)
    questions.images, questions.feature_rows = data.image, np.arange(data.images)
    questions.word_vectors = data.vectors.to(device)
    questions.loaded_sequences["positives"] = data.positives
    objective, starts = ConceptObjective(questions, data.pool), []
    expect = objective.expect

    def note_start(*arguments: Any) -> None:  # the epoch before has ended by reading its loss
        starts.append(time.perf_counter())
        expect(*arguments)

    objective.expect = note_start
    link = ProgressReporter(Workspace(LocalPath(folder)), "vcc")
    run = StageRun(
        Draft(folder), 0, device, LocalPath(folder / "checkpoint"), ExecutionOptions(), None, link
    )
    facts = fit(run, SETTINGS, lambda: VisualConceptClassifier(**DESIGN), objective, [])
    return np.diff([*starts, time.perf_counter()]).tolist(), facts["curve"][-1]["loss"]
