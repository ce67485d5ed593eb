"""Makes a GVQA+SAN bundle at the paper's layer sizes, and real questions to send it."""

import base64
import json
import os
from pathlib import Path

import vqalab
from benchmarks.stages import run_stages
from vqalab.api.studies import load_plan

FEATURES = {
    "small": {"backbone": "timm/resnet18.a1_in1k", "size": 224},
    "large": {"backbone": "timm/vgg16.tv_in1k", "size": 448},  # The paper uses these.
}
_DATA = Path(os.environ.get("VQALAB_TEST_DATA", "../shared/data")).resolve() / "mini"


def write_bundle(folder: Path, size: str) -> Path:
    """Train for one epoch on a few scenes and export. Speed does not depend on the weights."""
    study = {
        "data": {"format": "shapes", "scenes": 20},
        "features": FEATURES[size],
        "model": {"family": "gvqa"},
        "train": {"epochs": 1},
        "variants": {"gvqa": {}, "san": {"model": {"family": "san"}}},
        "ensembles": {"both": {"members": ["gvqa", "san"]}},
    }
    (file := folder / "study.yaml").write_text(json.dumps(study))
    plan = load_plan(file, (), folder / "workspace")
    run_stages(plan.state, [goal for cell in plan.runnable() for goal in cell.goals])
    return vqalab.export(file, "both", folder / "both", workspace=folder / "workspace")


def read_questions() -> list[dict[str, str]]:
    """Return one question for each of 2,522 images, as the fields of a JSON request."""
    rows = map(json.loads, (_DATA / "questions.jsonl").read_text().splitlines())
    return [
        {"image": base64.b64encode((_DATA / image).read_bytes()).decode(), "question": question}
        for image, question in {row["image"]: row["question"] for row in rows}.items()
    ]
