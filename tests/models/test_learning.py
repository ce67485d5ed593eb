"""These tests use pretrained weights, on data that a model cannot answer without the image."""

from pathlib import Path

import pytest

import vqalab
from tests.lab import SAN, accuracies

QUICKSTART = Path(__file__).parents[2] / "ablations" / "quickstart.yaml"


@pytest.mark.parametrize(
    "left_out",
    [
        pytest.param(["q-full", "ce-lstm", "no-vcc-loss"], id="GVQA, SAN and their ensemble"),
        pytest.param([], id="every row", marks=pytest.mark.long),
    ],
)
def test_san_and_gvqa_learn_to_use_the_image(ray_running, tmp_path, left_out):
    study = {"extends": str(QUICKSTART), "data.resplit": None, "seeds": [0]}
    study |= {f"variants.{name}": None for name in left_out}
    scores = accuracies(vqalab.run(study, workspace=tmp_path, progress=False))
    assert len(scores) == 6 - len(left_out) and min(scores.values()) > 85, scores


def test_a_grid_runs_on_real_images_and_questions(ray_running, real_data, lab):
    lab.add(f"variants: {{gvqa: {{}}, san: {{model: {SAN}}}}}")
    results = lab.run(
        f"data.path={real_data / 'mini' / 'questions.jsonl'}",
        f"model.word_vectors={real_data / 'glove' / 'glove.6B.50d.txt'}",
    )
    # Four fifths of the questions are yes/no, so knowing only that scores near 40.
    assert not results.failures and min(accuracies(results).values()) > 30
