"""These tests use pretrained weights, on data that a model cannot answer without the image."""

from pathlib import Path

import vqalab
from tests.lab import SAN, accuracies

QUICKSTART = Path(__file__).parents[2] / "ablations" / "quickstart.yaml"


def test_san_and_gvqa_learn_to_use_the_image(ray_running, tmp_path):
    study = tmp_path / "ordinary.yaml"
    study.write_text(f"extends: {QUICKSTART}\ndata.resplit: null\nseeds: [0]")
    scores = accuracies(vqalab.run(study, workspace=tmp_path, progress=False))
    assert len(scores) == 6 and min(scores.values()) > 85, scores


def test_a_grid_runs_on_real_images_and_questions(ray_running, real_data, lab):
    lab.add(f"variants: {{gvqa: {{}}, san: {{model: {SAN}}}}}")
    results = lab.run(
        f"data.path={real_data / 'mini' / 'questions.jsonl'}",
        f"model.word_vectors={real_data / 'glove' / 'glove.6B.50d.txt'}",
    )
    # Four fifths of the questions are yes/no, so knowing only that scores near 40.
    assert not results.failures and min(accuracies(results).values()) > 30
