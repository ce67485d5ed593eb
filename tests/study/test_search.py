"""Searches halve their trials on validation, and replay from the workspace."""

import random

import pytest

from tests.lab import SAN, accuracies, computed
from vqalab.report.results import Results
from vqalab.study.gather import gather_record
from vqalab.study.preview import preview

SEARCH = "search: {space: {train.lr: {loguniform: [1e-4, 1e-1]}}, trials: 8, round_size: 4}"


@pytest.fixture
def san(lab):
    lab.add(f"variants: {{san: {{model: {SAN}}}}}\ntrain.epochs: 4")
    return lab


def history(plan):
    return [vars(trial) for trial in plan.searches[0].trials]


def test_halving_keeps_the_best_and_the_winner_runs_on_every_seed(san):
    san.add(f"{SEARCH}\nseeds: [0, 1]")
    plan = san.compute()
    (search,) = plan.searches
    assert sorted(trial.rung for trial in search.trials) == [0, 0, 0, 0, 1, 1, 2, 2]
    assert search.winner.score == max(trial.score for trial in search.trials if trial.rung == 2)
    assert {entry.cell.model.recipe.train["san"].lr for entry in plan.entries} == {
        search.winner.values["train.lr"]
    }
    assert computed(plan)["san"] == 8 + 4 + 2 + 1  # The last rung was the winner's first seed.
    assert accuracies(Results.write(gather_record(plan)), "val")["san", 0] == round(
        search.winner.score, 2
    )


def test_a_survivor_equals_a_run_that_was_never_paused(san):
    san.add(SEARCH)
    plan = san.compute()
    paused = Results.write(gather_record(plan)).predictions("san")
    straight = san.twin().results(f"train.lr={plan.searches[0].winner.values['train.lr']!r}")
    assert not straight.searches and straight.predictions("san") == paused


def test_a_search_replays_from_the_cache_and_can_be_extended(san):
    san.add(SEARCH)
    first = san.compute("search.trials=4")
    assert not computed(san.compute("search.trials=4"))
    longer = san.compute()
    assert history(longer)[:4] == history(first) and computed(longer)["san"] == 4 + 2 + 1


def test_test_labels_choose_nothing(san):
    """Shuffling the test answers changes no trial, no epoch and no prediction."""
    san.add(SEARCH)
    before = san.results()
    rows = san.rows()
    tested = [row for row in rows if row["split"] == "test"]
    answers = random.Random(0).sample([row["answer"] for row in tested], len(tested))
    assert sum(row["answer"] != answer for row, answer in zip(tested, answers, strict=True)) > 50
    for row, answer in zip(tested, answers, strict=True):
        row["answer"] = answer
    san.save_rows(rows)
    after = san.twin().results()
    assert after.searches == before.searches
    assert after.records[0]["best_epochs"] == before.records[0]["best_epochs"]
    assert after.predictions("san")["answer"] == before.predictions("san")["answer"]


def test_twenty_suggestions_over_six_settings_train_at_most_six(san):
    san.add("search: {space: {train.lr: [0.01, 0.003], train.dropout: [0, 0.1, 0.2]}, trials: 20}")
    plan = san.compute()
    trainings = [stage for stage in plan.state.requested.values() if stage.kind == "training"]
    assert len(history(plan)) == 20 and len({stage.checkpoint_key for stage in trainings}) <= 6


def test_plan_lists_the_cells_and_what_is_cached(san):
    san.add("grid: {train.lr: [0.01, 0.003]}")
    san.compute()
    listed = preview(san.plan("seeds=[0, 1]"))
    assert [
        (cell["grid"]["train.lr"], cell["seed"], cell["state"]) for cell in listed["cells"]
    ] == [
        (0.01, 0, "cached"),
        (0.01, 1, "missing"),
        (0.003, 0, "cached"),
        (0.003, 1, "missing"),
    ]
    (training,) = (stage for stage in listed["stages"] if stage["name"] == "san")
    assert (training["cached"], training["missing"]) == (2, 2)
    assert training["bytes"] > 0 and training["seconds"] is not None


def test_a_nan_trial_never_wins(san):
    san.add("search: {space: {train.lr: [1e38, 0.01]}, trials: 6}\ntrain.optimizer: sgd")
    plan = san.compute()
    scores = {trial["values"]["train.lr"]: trial["score"] for trial in history(plan)}
    assert scores[1e38] is None and plan.searches[0].winner.values == {"train.lr": 0.01}
    assert not Results.write(gather_record(plan)).failures and not computed(san.compute())


def test_searches_go_by_family_or_variant_and_by_split_seed(lab):
    lab.add(
        f"""data.resplit: changing-priors
variants: {{gvqa: {{}}, full: {{model.question: full}}, san: {{model: {SAN}}}}}
split_seeds: [0, 1]
{SEARCH}"""
    )

    def searched_rows(*overrides):
        searches = lab.plan(*overrides).searches
        runs = [run for search in searches for run in search.waiting_for]
        assert all([part.name for part in run.scored] == ["val"] for run in runs)
        return [("+".join(row.variant for row in s.rows), s.split_seed) for s in searches]

    assert searched_rows() == [("gvqa+full", 0), ("gvqa+full", 1), ("san", 0), ("san", 1)]
    assert len(searched_rows("search.per_variant=true")) == 6


def test_importance_finds_the_setting_that_decides_the_score(san):
    space = "{train.dropout: [0, 0.1, 0.2], train.lr: {loguniform: [1e-4, 1e-1]}}"
    san.add(f"search: {{space: {space}, trials: 12, rungs: 1}}\ntrain.batch_size: 320")
    (search,) = san.compute().searches
    for trial in search.trials:
        trial.first_score = 100 if trial.values["train.lr"] > 3e-3 else 0
    (first, share), _ = search.importance().items()
    assert first == "train.lr" and share > 0.8
