"""`format_1.zip` holds a GVQA+SAN bundle and its replies, both written by vqalab 0.2.0."""

import json
import shutil
from pathlib import Path

import pytest

import vqalab


def test_a_bundle_of_format_1_answers_as_it_did(fixtures, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path)
    # The backbone's weights are seeded, and left out of the archive for their size.
    (config,) = tmp_path.glob("bundle/parts/*/config.json")
    shutil.copy(fixtures / "backbone" / "model.safetensors", config.parent)
    model = vqalab.load(tmp_path / "bundle", "cpu")

    for question, recorded in json.loads((tmp_path / "replies.json").read_text()).items():
        reply = model.ask(tmp_path / "photo.png", question)
        replies = {"both": reply} | {member["name"]: member for member in reply["members"]}
        for name, expected in recorded.items():
            assert replies[name]["answer"] == expected["answer"]
            assert replies[name]["confidence"] == pytest.approx(expected["confidence"], abs=1e-4)
