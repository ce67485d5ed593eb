"""Studies whose rows get more seeds until they are decided."""

import pytest

from tests.lab import computed
from vqalab import InputError
from vqalab.bundles.export import choose_cell

FAMILY = """
import numpy as np
import pyarrow as pa
from vqalab import Family, Stage


def answer(run, rows, skill, spread):
    questions, rng = rows.read(), np.random.default_rng(run.seed)
    is_right = rng.random(len(questions)) < skill + spread * rng.normal()
    answers = np.where(is_right, questions["answer"].to_pylist(), "wrong")
    run.output.save_table("predictions", pa.table({"id": questions["id"], "answer": answers}))


class Guesser(Family):
    skill: float = 0.5
    spread: float = 0.0

    def trained_stages(self):
        return ()

    def train(self, setup):
        return {}

    def predict(self, setup, trained, part):
        arguments = {"rows": part.select("id", "answer"), **dict(self)}
        return Stage("predict", answer, arguments, seed=setup.seed)
"""
STUDY = """\
name: tiny
data: {format: shapes, scenes: 600}
model: {family: "guesser:Guesser"}
variants:
  base: {}
  clear: {model.skill: 1}
  noisy: {model.skill: 0.75, model.spread: 0.1}
  same: {model.skill: 0.500001}
seeds: {least: 3, most: 12, margin: 6}
resources: {gpus: 0}
"""


@pytest.fixture
def guessers(lab):
    (lab.folder / "guesser.py").write_text(FAMILY)
    lab.study.write_text(STUDY)
    return lab


def outcomes(results):
    return {row["variant"]: (row["verdict"], row["seeds"]) for row in results.comparisons}


def test_only_undecided_rows_and_their_baseline_get_more_seeds(guessers):
    results = guessers.run()
    found = outcomes(results)
    assert [verdict for verdict, _ in found.values()] == ["better", "better", "equivalent"]
    assert found["clear"][1] == 3 < found["noisy"][1]
    seeds = {summary.row.variant: len(summary.cells) for summary in results.summaries}
    assert seeds.pop("base") == max(seeds.values())
    assert seeds == {variant: count for variant, (_, count) in found.items()}
    table = results.tables[0]
    assert [row[table.header.index("Verdict")] for row in table.rows][:2] == ["", "better"]
    assert outcomes(guessers.twin().results()) == found


def test_raising_most_computes_only_the_new_seeds(guessers):
    results = guessers.results("seeds.most=4")
    assert outcomes(results)["noisy"] == ("undecided", 4)
    assert any("A higher seeds.most may decide noisy" in note for note in results.notes)
    before = {(record["variant"], record["seed"]) for record in results.records}
    plan = guessers.compute()
    new = {(entry.row.variant, entry.seed) for entry in plan.entries} - before
    assert computed(plan)["predict"] == 2 * len(new) > 0


def test_a_small_test_set_is_blamed_and_gets_no_more_seeds(guessers):
    results = guessers.results(
        "data.limit=20", "seeds.margin=0.1", "variants.same.model.skill=0.51"
    )
    assert outcomes(results)["same"][0] == "undecided" and outcomes(results)["same"][1] < 12
    assert any(note.startswith("The test set is too small") for note in results.notes)


def test_further_seeds_take_part_in_no_choice_of_model(guessers):
    plan = guessers.compute()
    assert {choose_cell(plan, v, None, None).model.seed for v in ("base", "noisy")} <= {0, 1, 2}
    assert choose_cell(plan, "noisy", 4, None).model.seed == 4


def test_an_ensemble_has_its_members_run_on_for_it(guessers):
    guessers.add("variants.useless: {model.skill: 0}")
    guessers.add("ensembles.both: {members: [noisy, useless], combine: oracle}")
    results = guessers.results()
    found, seeds = outcomes(results), {s.row.variant: len(s.cells) for s in results.summaries}
    assert seeds["useless"] == found["both"][1] > found["useless"][1]


def test_fixed_seeds_say_how_many_more_would_decide(guessers):
    results = guessers.results("seeds=[0, 1, 2]")
    noisy = next(row for row in results.comparisons if row["variant"] == "noisy")
    assert noisy["verdict"] == "undecided" and 0 < noisy["more_seeds"] < 10
    assert f"undecided (+{noisy['more_seeds']})" in results.tables[0].rows[2]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seeds.least=20", "least is 20, which is more than most"),
        ("seeds.mots=5", "most"),
        ("ensembles.two.members=[base, base]", "needs a list of seeds"),
    ],
)
def test_wrong_settings_are_refused(guessers, override, message):
    with pytest.raises(InputError, match=message):
        guessers.plan(override)
