import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats

from tests.lab import SAN
from tests.metrics.test_statistics import constant_run, simulate_rows
from vqalab.api import studies
from vqalab.metrics.statistics import ALPHA, estimate, paired
from vqalab.metrics.verdicts import SequentialTest
from vqalab.report.contrasts import Factorial, corrected

TRIALS = 400
POINTS = list(product(range(2), range(3)))


def simulate_grid(rng, gain, failures=0, **noise):
    """Return a 2 × 3 grid whose true accuracy is 50 plus `gain(a, b)`, less some failed runs."""
    rows = simulate_rows(rng, [gain(*point) for point in POINTS], **noise)
    for row in rng.choice(len(rows), failures):
        rows[row].pop(rng.integers(len(rows[row])))
    return Factorial([2, 3], dict(zip(POINTS, rows, strict=True)))


def significant(design, looks=1):
    p_values = corrected([contrast.estimate.p for contrast in design.contrasts()], looks)
    return [p is not None and p < ALPHA for p in p_values]


def constant_grid(sizes, scores):
    runs = {row: [constant_run(0, *run) for run in enumerate(s)] for row, s in scores.items()}
    return Factorial(sizes, runs)


def by_name(design):
    return {(c.axes, c.levels): c for c in design.contrasts()}


@pytest.mark.parametrize(
    "noise",
    [
        {"seed_noise": 8, "image_noise": 0},
        {"seed_noise": 0, "image_noise": 20, "seeds": 8},
        {"seed_noise": 1, "image_noise": 5, "split_noise": 5, "splits": 3},
        {"seed_noise": 8, "image_noise": 0, "seeds": 5, "failures": 3},
    ],
    ids=str,
)
def test_with_no_effect_at_most_five_percent_of_grids_show_one(noise):
    rng = np.random.default_rng(0)
    grids = (simulate_grid(rng, lambda a, b: 0, **noise) for _ in range(TRIALS))
    wrong = np.mean([any(significant(grid)) for grid in grids])
    print(f"false alarms: {wrong:.1%}")
    assert wrong <= 0.06


def test_seeds_that_stop_for_their_scores_raise_no_more_false_alarms():
    rng, test, wrong = np.random.default_rng(0), SequentialTest([2, 4, 8], 3.0, 3), []
    for _ in range(TRIALS):
        first, *others = simulate_rows(rng, [0] * 4, seed_noise=5, image_noise=0, seeds=8)
        rows = []
        for row in others:
            look = test.looks[0]
            while look:
                runs = row[:look]
                look = test.next_look(test.decide(paired(runs, first)))
            rows.append(runs)
        runs = dict(zip(np.ndindex(2, 2), [first[: max(map(len, rows))], *rows], strict=True))
        design = Factorial([2, 2], runs, least_seeds=2)
        assert all(c.settings == c.settings_wanted for c in design.contrasts())
        wrong.append(any(significant(design, len(test.looks))))
    print(f"false alarms: {np.mean(wrong):.1%}")
    assert np.mean(wrong) <= ALPHA


def test_planted_effects_are_recovered_and_absent_ones_are_not_found():
    def gain(a, b):
        return -15 + 8 * a + 10 * (b == 1) + 18 * (a == 1 and b == 2)

    # They are a, b → 1, b → 2, a × b → 1 and a × b → 2. A main effect takes its share of the last.
    truth = np.array([8 + 18 / 3, 10, 18 / 2, 0, 18])
    rng = np.random.default_rng(0)
    grids = [simulate_grid(rng, gain, seed_noise=1, image_noise=5, seeds=5) for _ in range(TRIALS)]
    effects = [[contrast.estimate for contrast in grid.contrasts()] for grid in grids]
    means = np.array([[effect.mean for effect in grid] for grid in effects])
    covered = abs(means - truth) <= [[effect.half_width for effect in grid] for grid in effects]
    found = np.mean(list(map(significant, grids)), axis=0)
    print(f"means: {means.mean(axis=0)}, covered: {covered.mean(axis=0)}, found: {found}")
    assert means.mean(axis=0) == pytest.approx(truth, abs=0.3)
    assert covered.mean(axis=0).min() >= 0.94
    assert found[truth > 0].min() > 0.9 and found[truth == 0].max() <= ALPHA


def test_with_seeds_alone_a_two_by_two_grid_gives_the_repeated_measures_anova():
    scores = np.random.default_rng(0).normal(50, 3, (2, 2, 5))
    design = constant_grid([2, 2], {point: scores[point] for point in np.ndindex(2, 2)})
    centred = scores
    for axis in (0, 1):
        centred = centred - centred.mean(axis, keepdims=True)
    terms = [scores.mean(other) - scores.mean((0, 1)) for other in (1, 0)] + [centred]
    for contrast, term in zip(design.contrasts(), terms, strict=True):
        effect = term.mean(-1, keepdims=True)
        f = 5 * (effect**2).sum() / (((term - effect) ** 2).sum() / 4)
        assert contrast.estimate.p == pytest.approx(stats.f.sf(f, 1, 4))


def test_the_effect_of_a_lone_axis_is_the_tables_paired_difference():
    first, second = simulate_rows(np.random.default_rng(0), [0, 5], 2, 5, 2, splits=2)
    (contrast,) = Factorial([2], {(0,): first, (1,): second[1:]}).contrasts()
    assert contrast.estimate == estimate(paired(second[1:], first))


def test_a_fixed_row_does_not_hide_that_another_has_seeds():
    given, trained = simulate_rows(np.random.default_rng(0), [0, 20], 1, 5)
    fixed = [replace(given[0], is_fixed=True)]
    (mixed,) = Factorial([2], {(0,): fixed, (1,): trained}).contrasts()
    (files,) = Factorial([2], {(0,): fixed, (1,): [replace(trained[0], is_fixed=True)]}).contrasts()
    assert mixed.estimate.p is None and files.estimate.is_significant


def test_an_axis_counts_only_where_it_applies():
    scores = {(0, None): [10.0], (1, 0): [20.0], (1, 1): [26.0]}
    effects = {name: c.estimate.mean for name, c in by_name(constant_grid([2, 2], scores)).items()}
    assert effects == {((0,), (1,)): 13, ((1,), (1,)): 6}


def test_rows_are_compared_on_the_seeds_that_they_share():
    scores = {point: [1.0, 2.0, 4.0] for point in np.ndindex(2, 2)}
    scores[1, 1] = [3.0, 4.0, 6.0, 90.0, 90.0]
    effect = by_name(constant_grid([2, 2], scores))[(0,), (1,)]
    assert (effect.estimate.mean, effect.seeds, effect.settings) == (1, 3, 2)


@pytest.mark.parametrize("left", [[], [70.0]])
def test_a_row_that_lacks_runs_costs_only_its_own_setting(left):
    scores = {(a, b): [10.0 * b + a + seed for seed in range(3)] for a, b in POINTS}
    design = constant_grid([2, 3], scores | {(1, 2): left})
    effects = by_name(design)
    main = effects[(0,), (1,)]
    assert (main.estimate.mean, main.seeds, main.settings, main.settings_wanted) == (1, 3, 2, 3)
    assert effects[(0, 1), (1, 1)].seeds == 3 and effects[(0, 1), (1, 2)].seeds == len(left)
    if not left:
        assert effects[(0, 1), (1, 2)].estimate is None
        assert [mean.mean for mean in design.means((0,)).values()] == [6, 7]
        assert (1, 2) not in design.means((0, 1))


def test_a_studys_effects_come_from_its_rows_and_are_drawn(lab):
    lab.add(f"variants: {{san: {{model: {SAN}}}, prior: {{model: {{family: prior}}}}}}")
    lab.add("variants.fixed: {model: " + SAN + ", train.lr: 1e-2}")
    lab.add("grid: {train.lr: [1e-5, 1e-2], train.dropout: [0, 0.5]}\nseeds: [0, 1]")
    lab.study.write_text(lab.study.read_text().replace("lr: 1e-2, dropout: 0.2, ", ""))
    lab.compute()
    results = studies.report(lab.study, workspace=lab.workspace)
    a, b, c, d = (s.test["accuracy"].mean for s in results.summaries if s.row.variant == "san")
    assert [(e["variant"], e["axes"], e["to"], e["effect"]) for e in results.effects[:3]] == [
        ("san", ["train.lr"], [1e-2], pytest.approx((c + d - a - b) / 2)),
        ("san", ["train.dropout"], [0.5], pytest.approx((b + d - a - c) / 2)),
        ("san", ["train.lr", "train.dropout"], [1e-2, 0.5], pytest.approx(d - c - b + a)),
    ]
    assert [(e["variant"], e["axes"]) for e in results.effects[3:]] == [
        ("fixed", ["train.dropout"])
    ]
    saved = json.loads(results.report.with_name("results.json").read_text())
    assert saved["effects"] == results.effects
    (table,) = (table for table in results.tables if table.title.startswith("Effects"))
    assert table.rows[2][:4] == ["san", "lr 1e-05 → 0.01 × dropout 0 → 0.5", "2", "1"]
    assert "The grid's train.lr does not reach prior, fixed." in results.notes
    plots = [plot.stem[3:] for plot in sorted(results.report.with_name("plots").iterdir())]
    assert plots[:4] == ["effects", "heat-map", "axis", "axis"]


def test_a_study_with_sequential_seeds_corrects_its_effects_for_the_looks(lab):
    lab.add("grid: {data.train_share: [0.1, 1]}")
    prior = ("model={family: prior}", "train={}", "features={}")
    sequential = lab.results(*prior, "seeds={least: 3, most: 5}")
    (effect,), (fixed,) = sequential.effects, lab.results(*prior, "seeds=[0, 1, 2]").effects
    assert effect["p"] == pytest.approx(min(1, 2 * fixed["p"])) == sequential.comparisons[0]["p"]


def test_rows_on_other_test_questions_have_no_effect_between_them(lab):
    lab.add("grid: {data.resplit: [null, by-image], data.train_share: [0.5, 1]}")
    results = lab.results("model={family: prior}", "train={}", "features={}")
    known = [(e["effect"] is not None, e["settings"]) for e in results.effects]
    assert known == [(False, 0), (True, 1), (False, 0)]
    assert any("tested on other questions" in note for note in results.notes)
