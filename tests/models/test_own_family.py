from collections import Counter
from pathlib import Path

import pytest

from tests.lab import accuracies
from vqalab import InputError

FAMILY = """
import pyarrow as pa
from vocabulary import WORD

from vqalab.models.family import Family
from vqalab.store.stage import Stage


def answer_all(run, rows):
    ids = rows.read()["id"]
    run.output.save_table("predictions", pa.table({"id": ids, "answer": [WORD] * len(ids)}))


class Constant(Family):
    def trained_stages(self):
        return ()

    def train(self, setup):
        return {}

    def predict(self, setup, trained, part):
        return Stage("predict", answer_all, {"rows": part.select("id")})
"""


def test_a_users_family_runs_on_ray_and_is_keyed_by_its_source(ray_running, lab):
    (lab.folder / "constant.py").write_text(FAMILY)
    lab.add("variants: {mine: {model: {family: 'constant:Constant'}}}")
    answers = [row["answer"] for row in lab.rows() if row["split"] == "test"]
    for word in ("yes", "red"):
        (lab.folder / "vocabulary.py").write_text(f"WORD = '{word}'")
        expected = 100 * answers.count(word) / len(answers)
        assert accuracies(lab.run())["mine", 0] == pytest.approx(expected, abs=0.01)
    assert lab.run().stages["computed"] == 0


def test_the_manuals_example_runs(lab):
    manual = (Path(__file__).parents[2] / "docs" / "own-family.md").read_text(encoding="utf-8")
    (lab.folder / "my_module.py").write_text(manual.split("```python")[2].split("```")[0])
    lab.add("variants: {Prior: {model: {family: 'my_module:Prior'}}}")
    results = lab.results("grid.model.rank=[0, 1]")
    ranked = Counter(row["answer"] for row in lab.rows()[:320]).most_common()
    assert results.table["model.rank"].to_pylist() == [0, 0, 1, 1]
    for rank in (0, 1):
        predictions = results.predictions("Prior", grid={"model.rank": rank})
        assert set(predictions["answer"].to_pylist()) == {ranked[rank][0]}


def test_the_manuals_network_runs_on_ray_and_its_switch_is_an_ablation(ray_running, lab):
    lab.write_manuals_film()
    results = lab.run()
    assert not results.failures and len(set(accuracies(results).values())) > 1
    assert "attention" in results.predictions("film").column_names
    assert "attention" not in results.predictions("no-attention").column_names


def test_an_error_in_a_users_module_names_its_line(lab):
    (lab.folder / "broken.py").write_text("\n1 / 0")
    lab.add("variants: {mine: {model: {family: 'broken:Family'}}}")
    with pytest.raises(InputError, match=r"line 10: .*ZeroDivisionError.*broken\.py, line 2"):
        lab.plan()
