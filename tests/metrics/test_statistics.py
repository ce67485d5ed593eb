import numpy as np
import pytest
from scipy import stats

from vqalab.metrics.statistics import ALPHA, Sample, estimate, holm, paired

IMAGES, QUESTIONS = 300, 4
TRIALS = 1000


def simulate_rows(rng, gains, seed_noise, image_noise, split_noise=0.0, splits=1, seeds=3):
    """Simulate runs of variants whose true accuracy is 50 plus their gain."""
    difficulty = rng.normal(0, 10, 2 * IMAGES)
    tests = [np.sort(rng.choice(2 * IMAGES, IMAGES, replace=False)) for _ in range(splits)]
    rows = []
    for gain in gains:
        suits = difficulty + rng.normal(0, image_noise, 2 * IMAGES)
        luck = rng.normal(0, seed_noise, seeds)
        row = []
        for split, images in enumerate(tests):
            level = 50 + gain + rng.normal(0, split_noise) + suits[images]
            for seed in range(seeds):
                right = rng.binomial(QUESTIONS, np.clip(level + luck[seed], 0, 100) / 100)
                row.append(Sample(split, seed, images, 100.0 * right, np.full(IMAGES, QUESTIONS)))
        rows.append(row)
    return rows


def find_significant(rows):
    """Return whether each row after the first differs significantly from it."""
    baseline, *others = rows
    return [p < ALPHA for p in holm([estimate(paired(row, baseline)).p for row in others])]


@pytest.mark.parametrize(
    "noise",
    [
        {"seed_noise": 8, "image_noise": 0},
        {"seed_noise": 2, "image_noise": 10},
        {"seed_noise": 0, "image_noise": 20},
        {"seed_noise": 1, "image_noise": 5, "split_noise": 5, "splits": 4},
    ],
    ids=str,
)
@pytest.mark.parametrize("variants", [2, 5])
def test_with_three_seeds_and_no_difference_at_most_five_percent_of_tables_show_one(
    noise, variants
):
    rng = np.random.default_rng(0)
    wrong = np.mean(
        [any(find_significant(simulate_rows(rng, [0] * variants, **noise))) for _ in range(TRIALS)]
    )
    print(f"false alarms: {wrong:.1%}")
    assert wrong <= 0.06


def test_a_difference_well_above_the_noise_is_found():
    rng = np.random.default_rng(0)
    tables = np.array(
        [find_significant(simulate_rows(rng, [0, 20, 0, 0, 0], 1, 5)) for _ in range(300)]
    )
    print(f"found: {tables[:, 0].mean():.1%}")
    assert tables[:, 0].mean() > 0.9 and tables[:, 1:].mean() < 0.05


def test_intervals_cover_the_truth():
    rng = np.random.default_rng(0)
    estimates = [estimate(simulate_rows(rng, [0], 3, 5)[0]) for _ in range(TRIALS)]
    assert np.mean([abs(e.mean - 50) <= e.half_width for e in estimates]) >= 0.94


def constant_run(split, seed, value):
    """Return a run with the same score on every image, so that images add no variance."""
    return Sample(split, seed, np.arange(5), np.full(5, value), np.ones(5))


def test_seeds_alone_give_students_t():
    values = [3.0, 4.5, 2.2]
    ours, theirs = (
        estimate([constant_run(0, s, v) for s, v in enumerate(values)]),
        stats.ttest_1samp(values, 0),
    )
    assert ours.p == pytest.approx(theirs.pvalue)
    assert ours.mean + ours.half_width == pytest.approx(theirs.confidence_interval().high)


def test_one_seed_claims_nothing_about_seeds():
    alone = estimate(simulate_rows(np.random.default_rng(0), [20], 0, 0, seeds=1)[0])
    assert (alone.half_width, alone.p) == (None, None)
    values = [7.0, 4.0, 9.5, 8.0]
    splits = estimate([constant_run(split, 0, value) for split, value in enumerate(values)])
    assert splits.p is None and splits.split_standard_error == pytest.approx(stats.sem(values))


def test_only_runs_on_the_same_split_and_seed_are_paired():
    ours = [constant_run(0, 0, 5.0), constant_run(0, 1, 50.0), constant_run(1, 0, 70.0)]
    assert [
        pair.mean for pair in paired(ours, [constant_run(0, 0, 3.0), constant_run(0, 2, 0.0)])
    ] == [2]


def test_holm_corrects_in_order_of_size_and_counts_comparisons_without_a_p_value():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.02, None]) == [0.04, None]
