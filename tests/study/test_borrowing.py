"""Tests a variant that is a row of another study."""

import pytest

from tests.lab import SAN, accuracies, computed
from vqalab import InputError

DATA = "data: {format: table, path: data/questions.jsonl}\n"


def test_another_studys_row_costs_nothing_again_and_keeps_its_own_settings(lab):
    lab.add(f"variants: {{prior: {{model: {{family: prior}}}}, san: {{label: SAN, model: {SAN}}}}}")
    lab.add("grid: {train.lr: [0.01, 0.02]}")
    expected = lab.results()
    lab.study.rename(lab.folder / "data" / "other.yaml")
    other = (lab.folder / "data" / "other.yaml").read_text()
    moved = other.replace("data/q", "q").replace("./backbone", "../backbone")
    (lab.folder / "data" / "other.yaml").write_text(moved)
    lab.study.write_text(f"{DATA}model: {{family: prior}}\ngrid: {{model.answers: [5, 10]}}\n")
    lab.add("variants: {prior: {}, san: {study: data/other.yaml}}")
    with pytest.raises(InputError, match=r"tiny varies train\.lr"):
        lab.plan()
    chosen = "variants.san.train.lr=0.02"
    assert "san" not in computed(lab.compute(chosen))
    results = lab.results(chosen)
    assert accuracies(results)["SAN", 0] == accuracies(expected)["SAN (lr=0.02)", 0]
    assert "accuracy" in results.summaries[-1].differences
    with pytest.raises(InputError, match="in turn takes a row"):
        lab.plan("variants.san.study=study.yaml")
