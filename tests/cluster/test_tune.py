"""A study is a Ray Tune experiment, which Tune's own classes can read."""

import pytest

from tests.lab import PAIR, SAN, trained
from vqalab.api import studies

pytestmark = pytest.mark.usefixtures("ray_running")


def result_grid(results):
    from ray.tune import ExperimentAnalysis, ResultGrid

    return ResultGrid(ExperimentAnalysis(results.report.parent / "tune"))


def assert_holds_the_table(grid, results):
    cells = [result for result in grid if "rung" not in result.config]
    by_cell = {(cell.config["variant"], cell.config["seed"]): cell for cell in cells}
    assert len(cells) == len({(record["variant"], record["seed"]) for record in results.records})
    for record in results.records:
        metrics = by_cell[record["variant"], record["seed"]].metrics
        for name, value in record["metrics"].items():
            assert metrics[f"{record['split']}/{name}"] == value


def test_the_result_grid_has_the_tables_scores_and_curves_also_after_a_resumed_run(lab):
    lab.add(PAIR)
    results = lab.run()
    grid, plan = result_grid(results), lab.plan()
    assert_holds_the_table(grid, results)
    by_variant = {result.config["variant"]: result for result in grid}
    for cell, variant, network in ((0, "gvqa", "vcc"), (0, "gvqa", "acp"), (1, "san", "san")):
        curve = by_variant[variant].metrics_dataframe[["epoch", f"{network}/loss"]].dropna()
        expected = trained(plan, network, cell).facts["curve"]
        assert curve.values.tolist() == [[point["epoch"], point["loss"]] for point in expected]

    lab.add("seeds: [0, 1]")
    resumed = lab.run()
    assert_holds_the_table(grid := result_grid(resumed), resumed)
    assert all(result.config["cached"] == (result.config["seed"] == 0) for result in grid)
    best = grid.get_best_result("val/accuracy", "max").metrics["val/accuracy"]
    assert best == max(r["metrics"]["accuracy"] for r in resumed.records if r["split"] == "val")

    assert not studies.gc(lab.workspace, delete=True).items
    cached = lab.run()
    assert cached.stages["computed"] == 0
    assert_holds_the_table(result_grid(cached), cached)
    assert len(list(lab.workspace.rglob("experiment_state-*.json"))) == 1


def test_each_rung_of_a_search_is_a_trial_with_its_values_and_the_grids(lab):
    lab.add(f"variants: {{san: {{model: {SAN}}}}}\ngrid: {{train.dropout: [0.1]}}")
    space = "{train.lr: {loguniform: [1e-4, 1e-1]}}"
    lab.add(f"search: {{space: {space}, trials: 3, rungs: 2, halving_factor: 3}}")
    results = lab.run()
    assert results.searches == lab.twin().results().searches
    grid = result_grid(results)
    assert_holds_the_table(grid, results)
    runs = {(r.config["trial"], r.config["rung"]): r for r in grid if "rung" in r.config}
    assert len(runs) == 4
    for trial in results.searches[0]["trials"]:
        run = runs[trial["number"], trial["rung"]]
        assert run.config["train.lr"] == trial["values"]["train.lr"]
        assert run.metrics["val/accuracy"] == pytest.approx(trial["score"], abs=0.01)
    (cell,) = (result for result in grid if "rung" not in result.config)
    (winner,) = (run for (_, rung), run in runs.items() if rung == 1)
    assert cell.config["train.lr"] == winner.config["train.lr"]
    assert cell.config["train.dropout"] == 0.1
