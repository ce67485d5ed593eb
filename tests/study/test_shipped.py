"""Every shipped study, on tiny data and models. VQALAB_RUN_SHIPPED=1 also runs them."""

import json
import os
from pathlib import Path

import pytest

from tests import tiny_backbones
from vqalab.api import studies
from vqalab.study.document import overlay, plain, read_document

ROOT = Path(__file__).parents[2]
FILES = sorted([*ROOT.glob("ablations/*.yaml"), *ROOT.glob("experiments/*.yaml")])
SMALL = {
    "features": {"backbone": "./backbone", "size": 32},
    "word_vectors": "vectors.txt",
    "backbone": "./wordy",
    "image_size": 32,
    "epochs": 2,
}


def shrink(value):
    """Return the settings with tiny data and models in place of the real ones."""
    if not isinstance(value, dict):
        return value
    if "format" in value:
        has_changing_priors = value.get("resplit") or value["format"].startswith("vqa-cp")
        kept = {name: value[name] for name in ("use", "like") if name in value}
        resplit = "changing-priors" if has_changing_priors else None
        return kept | {"format": "shapes", "scenes": 60, "resplit": resplit}
    return {key: SMALL.get(key.rpartition(".")[2], shrink(item)) for key, item in value.items()}


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_every_shipped_study_can_be_planned(lab, file):
    studies.load_study(file, ())
    study = shrink(plain(read_document(file)))
    if "model.system" in json.dumps(study):  # Only a chat model takes a system message.
        tiny_backbones.write_qwen(lab.folder / "wordy")
        study["model"]["image_size"] = 56
    elif study["model"]["family"] == "umae":
        # The studies' top-k settings need a vocabulary this large.
        tiny_backbones.write_blip(lab.folder / "wordy", [f"w{n}" for n in range(1000)])
        study = overlay(study, {"score.metrics": ["rouge_l", "cider"], "score.tokenizer": "none"})
        names = "".join(f"images/{number:07}.png,star\n" for number in range(60))
        (lab.folder / "objects.csv").write_text(f"image,objects\n{names}")
        if study["model"].get("objects"):
            study["model"]["objects"] = {"file": "objects.csv"}
        if "format" not in study["data"]:  # In a mix, the same scenes stand in for each dataset.
            for dataset in study["data"].values():
                dataset["overlap"] = "keep"
    else:
        study["features"] = SMALL["features"]
    # Inherited settings may go unused, whereas unused ones in the file itself are refused.
    (lab.folder / "shipped.yaml").write_text(json.dumps(study))
    lab.study.write_text("extends: shipped.yaml")
    assert lab.plan().runnable()
    if os.environ.get("VQALAB_RUN_SHIPPED"):
        lab.compute()
        results = studies.report(lab.study, workspace=lab.workspace)
        assert not results.failures and results.report.suffix == ".html"
