"""Every shipped study, on tiny data and models. VQALAB_RUN_SHIPPED=1 also runs them."""

import json
import os
from pathlib import Path

import pytest

from tests import tiny_backbones
from vqalab.api import studies
from vqalab.study.document import overlaid, plain, read_document

ROOT = Path(__file__).parents[2]
FILES = sorted([*ROOT.glob("ablations/*.yaml"), *ROOT.glob("experiments/*.yaml")])
SMALL = {
    "features": {"backbone": "./backbone", "size": 32},
    "word_vectors": "vectors.txt",
    "backbone": "./wordy",
    "image_size": 32,
    "epochs": 2,
}


def shrunk(value):
    if not isinstance(value, dict):
        return value
    if "format" in value:
        changes = value.get("resplit") or value["format"].startswith("vqa-cp")
        kept = {name: value[name] for name in ("use", "like") if name in value}
        resplit = "changing-priors" if changes else None
        return kept | {"format": "shapes", "scenes": 60, "resplit": resplit}
    return {key: SMALL.get(key.rpartition(".")[2], shrunk(own)) for key, own in value.items()}


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_every_shipped_study_can_be_planned(lab, file):
    studies.load_study(file, ())
    study = shrunk(plain(read_document(file)))
    if study["model"]["family"] == "umae":
        tiny_backbones.write_blip(lab.folder / "wordy", [f"w{n}" for n in range(1000)])  # top-k
        study = overlaid(study, {"score.metrics": ["rouge_l", "cider"], "score.tokenizer": "none"})
        names = "".join(f"images/{number:07}.png,star\n" for number in range(60))
        (lab.folder / "objects.csv").write_text(f"image,objects\n{names}")
        if study["model"].get("objects"):
            study["model"]["objects"] = {"file": "objects.csv"}
        if "format" not in study["data"]:  # the same scenes stand in for each dataset
            study["data"] = {name: own | {"overlap": "keep"} for name, own in study["data"].items()}
    else:
        study["features"] = SMALL["features"]
    # What is inherited may go unused, which the file itself may not.
    (lab.folder / "shipped.yaml").write_text(json.dumps(study))
    lab.study.write_text("extends: shipped.yaml")
    assert lab.plan().runnable()
    if os.environ.get("VQALAB_RUN_SHIPPED"):
        lab.compute()
        results = studies.report(lab.study, workspace=lab.workspace)
        assert not results.failures and results.report.suffix == ".html"
