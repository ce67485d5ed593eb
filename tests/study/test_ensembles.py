"""Ensembles combine their members' saved predictions, and choose nothing on test."""

import numpy as np
import pytest

from tests.lab import PAIR, SAN, UMAE_STUDY, accuracies, computed
from vqalab import InputError
from vqalab.metrics.statistics import Sample, estimate


def distributions(record):
    """Return the saved probabilities, of shape (questions, answers)."""
    folder = record["predictions"].removesuffix("predictions.parquet")
    return np.exp(np.load(f"{folder}log-probabilities.npy").astype(float))


def test_ensembles_come_from_saved_predictions_and_follow_their_rules(lab):
    lab.add(PAIR.partition("ensembles")[0] + "seeds: [0, 1, 2]")
    lab.compute()
    lab.add(
        """ensembles:
  product: {members: [gvqa, san]}
  fitted: {members: [gvqa, san], combine: fitted}
  oracle: {members: [gvqa, san], combine: oracle}
  twice: {members: [san, san], combine: mean}"""
    )
    assert set(computed(lab.compute())) == {"ensemble", "ensemble-weights", "oracle", "score"}
    results = lab.results()
    tested = {(r["variant"], r["seed"]): r for r in results.records if r["split"] == "test"}
    for name, seed, expected in (
        ("product", 0, distributions(tested["gvqa", 0]) * distributions(tested["san", 0])),
        ("twice", 2, distributions(tested["san", 2]) + distributions(tested["san", 0])),
    ):
        confidences = results.predictions(name, seed=seed)["confidence"].to_numpy()
        total = expected.sum(1) if name == "product" else 2
        assert confidences == pytest.approx(expected.max(1) / total)

    truth = [row["answer"] for row in lab.rows()[384:]]
    given = [results.predictions(name, seed=0)["answer"].to_pylist() for name in ("gvqa", "san")]
    either = np.mean([right in answers for right, *answers in zip(truth, *given, strict=True)])
    assert accuracies(results)["oracle (oracle bound)", 0] == pytest.approx(100 * either, abs=0.01)


def test_fitted_weights_are_the_likeliest_on_validation_and_ignore_test(lab):
    lab.add(PAIR.replace("product", "fitted"))
    plan, results = lab.compute(), lab.results()
    stage = plan.entries[-1].cell.model.trained["weights"]
    weight = plan.cache.artefact(stage).facts["weights"][0]
    vocabulary = plan.cache.artefact(plan.entries[1].cell.scored[0].predictions).json("answers")
    right = [vocabulary.index(row["answer"]) for row in lab.rows()[320:384]]
    first, second = (
        distributions(r)[np.arange(64), right] for r in results.records[:4] if r["split"] == "val"
    )
    grid = np.linspace(0.001, 0.999, 999)
    likeliest = grid[np.argmax([np.log(w * first + (1 - w) * second).sum() for w in grid])]
    assert weight == pytest.approx(likeliest, abs=0.02)
    lab.save_rows([row | {"answer": "no"} if row["split"] == "test" else row for row in lab.rows()])
    assert lab.plan().entries[-1].cell.model.trained["weights"].key == stage.key


def test_an_ensemble_follows_its_members_through_a_grid_and_a_search(lab):
    lab.add(PAIR + "grid: {model.fusion: [sum, product]}")
    lab.add("search: {space: {train.san.lr: [1e-2, 1e-3]}, trials: 2, rungs: 1}")
    assert lab.plan().entries[-1].cell is None
    labels = [label for label, _ in accuracies(lab.results())]
    assert labels[-2:] == ["both (fusion=sum)", "both (fusion=product)"]


def test_a_generator_joins_a_mean_and_its_oracle_keeps_its_choices(lab):
    lab.study.write_text(UMAE_STUDY + "variants: {a: {}, b: {model.test_image: none}}\n")
    with pytest.raises(InputError, match="use mean or fitted"):
        lab.plan("ensembles.x.members=[a, b]")
    lab.add(
        "ensembles: {x: {members: [a, b], combine: mean}, y: {members: [a, b], combine: oracle}}"
    )
    *members, _, oracle = (r["metrics"] for r in lab.results().records if r["split"] == "test")
    for metric in ("accuracy", "multiple_choice"):
        assert oracle[metric] >= max(member[metric] for member in members)


def test_replacing_the_variants_drops_the_ensembles_that_lose_a_member(lab):
    lab.add(PAIR)
    assert not lab.plan("variants={gvqa: {}}").study.ensembles
    assert lab.plan("variants={gvqa: {}, san: {}}").study.ensembles


def test_seeds_that_runs_share_do_not_narrow_the_interval():
    rng, errors = np.random.default_rng(0), []
    for _ in range(2000):
        seeds = rng.normal(size=4)
        means = (seeds + np.roll(seeds, 1)) / 2
        runs = [Sample(0, n, np.arange(2), np.full(2, m), np.ones(2)) for n, m in enumerate(means)]
        errors.append(estimate(runs, seeds_per_run=2).standard_error)
    assert np.mean(np.square(errors)) == pytest.approx(1 / 4, rel=0.1)
    assert estimate(runs[:2], seeds_per_run=2).half_width is None


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("ensembles.both.members=[gvqa, sam]", "did you mean 'san'"),
        ("ensembles.both.members=[san, san]", "list more seeds"),
        ("ensembles.both.combine=vote", "'product', 'mean'"),
        ("ensembles.san={members: [gvqa, san]}", "same id"),
        (f"variants.san={{model: {SAN}, data.resplit: by-image}}", "same `data`"),
    ],
)
def test_a_wrong_ensemble_is_refused(lab, override, message):
    lab.add(PAIR)
    with pytest.raises(InputError, match=message):
        lab.plan(override)
