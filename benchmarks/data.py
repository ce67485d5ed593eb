"""Time and peak memory of reading, splitting, scoring and training at VQA v2's size.

The questions are synthetic, with VQA's 65 types, ten answers each and a long tail of answers.
"""

import json
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import vqalab
from vqalab.api.studies import load_plan
from vqalab.data.dataset import Dataset
from vqalab.data.question_types import QUESTION_TYPES
from vqalab.data.settings import DataSettings
from vqalab.store.planning import PlanContext
from vqalab.store.workspace import Workspace

QUESTIONS = {"small": 66_000, "large": 660_000}
SCENES = {"small": 3_000, "large": 30_000}
_QUESTIONS_PER_IMAGE = 5.4
_STUDY = """
data: {{format: shapes, scenes: {scenes}, questions_per_scene: 1}}
features: {{backbone: timm/resnet18.a1_in1k, size: 112, layer: 2}}
model: {{family: san, sizes: {{embedding: 16, hidden: 32}}}}
train: {{epochs: 2}}
"""


def measure(size: str) -> dict[str, Any]:
    """Return the seconds and peak memory of each step. "unchanged" is a second, cached split."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "study.yaml").write_text(_STUDY.format(scenes=SCENES[size]))
        _in_new_process(write_dataset, folder, QUESTIONS[size])
        figures: dict[str, Any] = {"questions": QUESTIONS[size]}
        figures["read"] = _in_new_process(_read, folder)
        figures["split"] = _in_new_process(_split, folder)
        figures["unchanged"] = _in_new_process(_split, folder)
        figures["score"] = _in_new_process(_score, folder)
        _in_new_process(_train, folder, "network")
        figures["train"] = _in_new_process(_train, folder, "training") | {"images": SCENES[size]}
    return figures


def _in_new_process(work: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """Measure `work` in a process of its own, so that the peak memory is its alone."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure_call, work, *arguments).result()


def _measure_call(work: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    started = time.perf_counter()
    facts = work(*arguments) or {}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": round(time.perf_counter() - started, 1), "peak_mb": peak // 1024, **facts}


def _settings(folder: Path) -> DataSettings:
    return DataSettings(format="vqa-v2", path=folder / "vqa", resplit="changing-priors")


def _read(folder: Path) -> None:
    Dataset.read(_settings(folder), PlanContext(Workspace.open(folder / "workspace")))


def _split(folder: Path) -> dict[str, int]:
    context = PlanContext(Workspace.open(folder / "workspace"))
    split = Dataset.read(_settings(folder), context).split(_settings(folder), 0, context)
    return {"train": split.train.size, "test": split.test.size}


def _score(folder: Path) -> dict[str, int]:
    scores = vqalab.score(folder / "results.json", "vqa-v2", folder / "vqa", "val")
    return {"answers": scores.counts["accuracy"]}


def _train(folder: Path, kind: str) -> dict[str, int]:
    """Compute the study's stages of one kind: "network" for features, or "training"."""
    plan = load_plan(folder / "study.yaml", (), folder / "workspace")
    stages = list(plan.state.requested.values())
    for stage in stages:
        if stage.kind == kind and stage.title != "predict":
            plan.context.compute(stage)
    return {"features_mb": sum(stage.expected_bytes for stage in stages) // 2**20}


def write_dataset(folder: Path, count: int) -> None:
    """Write `count` questions in VQA v2's layout, tiny images, and predictions for val."""
    rng = np.random.default_rng(0)
    root = folder / "vqa"
    (root / "images").mkdir(parents=True)
    images = int(count / _QUESTIONS_PER_IMAGE)
    for image in range(images):
        pixels = rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(root / "images" / f"{image:012}.jpg")
    types = sorted(QUESTION_TYPES)
    for split, ids in (("train", range(count * 2 // 3)), ("val", range(count * 2 // 3, count))):
        questions, annotations = [], []
        for id in ids:
            kind, image = types[rng.integers(len(types))], id * images // count
            binary = not kind.startswith(("wh", "how"))
            pool = ["yes", "no"] if binary else [f"answer{n % 30_000}" for n in rng.zipf(1.25, 2)]
            given = [pool[int(n == 0)] for n in rng.integers(4, size=10)]
            rest = " ".join(f"word{n % 15_000}" for n in rng.zipf(1.2, 4))
            questions.append({"image_id": image, "question": f"{kind} {rest}?", "question_id": id})
            answers = [
                {"answer": answer, "answer_confidence": "yes", "answer_id": number}
                for number, answer in enumerate(given, 1)
            ]
            annotations.append(
                {"question_type": kind, "multiple_choice_answer": pool[0], "answers": answers}
                | {"image_id": image, "answer_type": "yes/no" if binary else "other"}
                | {"question_id": id}
            )
        files = {
            f"v2_OpenEnded_mscoco_{split}2014_questions.json": {"questions": questions},
            f"v2_mscoco_{split}2014_annotations.json": {"annotations": annotations},
        }
        for name, content in files.items():
            (root / name).write_text(json.dumps(content))
    results = [
        {"question_id": annotation["question_id"], "answer": annotation["answers"][0]["answer"]}
        for annotation in annotations  # These are val's, which were written last.
    ]
    (folder / "results.json").write_text(json.dumps(results))
