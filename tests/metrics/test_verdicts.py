"""Seeded simulations of the sequential design. `pytest -s` prints their figures."""

from itertools import count

import numpy as np
import pytest

from vqalab.metrics.statistics import ALPHA, Sample, estimate, forecast_half_width, paired
from vqalab.metrics.verdicts import SequentialTest, decide_fixed, looks_between

IMAGES = 100
MARGIN = 1.0


def simulate_row(rng, gain, seed_noise, image_error, luck_error=0.0, seeds=12):
    """Simulate a row's runs. The errors are the standard errors that the test set causes.

    `image_error` comes from how well the images suit the row, and `luck_error` from each run's own.
    """
    suits = rng.normal(0, image_error * IMAGES**0.5, IMAGES)
    luck = rng.normal(0, luck_error * IMAGES**0.5, (seeds, IMAGES))
    scores = 50 + gain + suits + luck + rng.normal(0, seed_noise, (seeds, 1))
    return [Sample(0, n, np.arange(IMAGES), row, np.ones(IMAGES)) for n, row in enumerate(scores)]


def run_table(rows, looks):
    """Return the decision on each row after the first, and the number of runs that they took."""
    baseline, *others = rows
    test, decisions = SequentialTest(looks, MARGIN, len(others)), []
    for row in others:
        decision = test.decide(paired(row[: looks[0]], baseline))
        while seeds := test.next_look(decision):
            decision = test.decide(paired(row[:seeds], baseline))
        decisions.append(decision)
    seeds = [decision.seeds for decision in decisions]
    return decisions, sum(seeds) + max(seeds)


def is_true(verdict, gain):
    claims = {"better": gain > 0, "worse": gain < 0, "equivalent": abs(gain) < MARGIN}
    return claims.get(verdict)


@pytest.mark.parametrize(
    ("gains", "noise"),
    [
        ([0], (1, 0.001)),
        ([0], (0.001, 1)),
        ([0], (0.5, 0.3, 1)),
        ([MARGIN], (0.2, 0.001)),
        ([0, MARGIN, -MARGIN], (0.2, 0.1, 0.1)),
    ],
    ids=str,
)
def test_at_most_five_percent_of_tables_make_a_false_claim(gains, noise):
    rng, wrong = np.random.default_rng(0), []
    for _ in range(1000):
        rows = [simulate_row(rng, gain, *noise) for gain in (0, *gains)]
        decisions, _ = run_table(rows, looks_between(3, 12))
        wrong.append(
            any(is_true(d.verdict, g) is False for d, g in zip(decisions, gains, strict=True))
        )
    print(f"\ngains {gains}, noise {noise}: {np.mean(wrong):.1%} of tables are wrong")
    assert np.mean(wrong) <= ALPHA


@pytest.mark.parametrize(("most", "share"), [(12, 1), (60, 0.5)])
def test_it_needs_fewer_runs_than_fixed_seeds_of_equal_power(most, share):
    """Each table has two large effects, two small and two absent, and its rows differ in noise."""
    rng, gains = np.random.default_rng(0), [10, -6, 2, -1.5, 0, 0]
    noises = np.exp(rng.uniform(np.log(0.2), np.log(1.5), (100, 7)))
    tables = [
        [simulate_row(rng, g, s, 0.05, 0.1, most) for g, s in zip([0, *gains], row, strict=True)]
        for row in noises
    ]

    def power_and_runs(looks):
        decisions, runs = zip(*(run_table(rows, looks) for rows in tables), strict=True)
        pairs = (pair for table in decisions for pair in zip(table, gains, strict=True))
        return np.mean([bool(is_true(d.verdict, gain)) for d, gain in pairs]), np.mean(runs)

    power, runs = power_and_runs(looks_between(3, most))
    fixed = next(n for n in count(most // 2) if power_and_runs([n])[0] >= power)
    print(f"\nmost {most}: power {power:.2f} in {runs:.1f} runs; fixed seeds need {7 * fixed}")
    assert runs < share * 7 * fixed


def test_a_test_set_that_is_too_small_stops_a_row_at_once():
    rng = np.random.default_rng(0)
    tables = ([simulate_row(rng, 0, 0.1, 2) for _ in range(2)] for _ in range(100))
    decisions = [run_table(rows, looks_between(3, 12))[0][0] for rows in tables]
    assert np.mean([d.is_test_too_small and d.seeds == 3 for d in decisions]) > 0.9


def test_noise_that_seeds_average_away_does_not_blame_the_test_set():
    rng = np.random.default_rng(0)
    tables = ([simulate_row(rng, gain, 0, 0, 1.5) for gain in (0, 3)] for _ in range(100))
    decisions = [run_table(rows, looks_between(3, 12))[0][0] for rows in tables]
    assert np.mean([decision.is_test_too_small for decision in decisions]) < 0.1


def test_the_forecast_from_five_seeds_is_the_interval_that_twenty_give():
    rng, forecasts, actual = np.random.default_rng(0), [], []
    for _ in range(200):
        runs = simulate_row(rng, 0, 2, 0.3, 1, seeds=20)
        forecasts.append(forecast_half_width(runs[:5], 20, ALPHA))
        actual.append(estimate(runs).half_width)
    assert np.mean(forecasts) == pytest.approx(np.mean(actual), rel=0.07)


def test_with_fixed_seeds_the_number_still_needed_is_that_of_a_t_test():
    """The mean is 10 and the deviation 10. The t quantile over √n is first below 1 at n = 7."""
    images, ones = np.arange(IMAGES), np.ones(IMAGES)
    pairs = [Sample(0, seed, images, gap * ones, ones) for seed, gap in enumerate([0, 10, 20])]
    decision = decide_fixed(pairs, estimate(pairs), comparisons=1)
    assert (decision.verdict, decision.more_seeds) == ("undecided", 4)
