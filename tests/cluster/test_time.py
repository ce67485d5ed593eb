"""Ending a run after `max_hours`, forecasting its end, and looking at it from outside."""

import threading
import time

import pytest

from benchmarks.stages import InProcessDispatcher, execute_here
from tests.lab import SAN, accuracies, computed
from vqalab.api.jobs import statuses
from vqalab.cluster.forecast import Forecast
from vqalab.cluster.run_status import running_studies
from vqalab.report.results import Results
from vqalab.store.stage import Stage
from vqalab.store.workspace import Workspace
from vqalab.study.gather import gather_record


def test_whole_seeds_finish_first_and_a_rerun_computes_only_the_rest(lab, monkeypatch):
    def start_one(dispatcher):
        for stage in dispatcher._graph.ready()[:1]:
            dispatcher._started.append([stage])
            dispatcher._graph.start(stage)

    def end_after_a_seed(plan):
        if sum(map(plan.is_finished, plan.entries)) == 2:
            plan.state.started_at -= 3600

    lab.add(f"variants: {{gvqa: {{}}, san: {{model: {SAN}}}}}\nseeds: [0, 1]")
    with monkeypatch.context() as patch:
        patch.setattr(InProcessDispatcher, "dispatch", start_one)
        first = execute_here(lab.plan("resources.max_hours=1"), after_step=end_after_a_seed)
    results = Results.write(gather_record(first))
    assert accuracies(results).keys() == {("gvqa", 0), ("san", 0)}
    assert results.unfinished == 2 and "2 of 4 runs have not finished." in results.notes
    assert first.state.computed.isdisjoint((second := lab.compute()).state.computed)
    assert computed(first) + computed(second) == computed(lab.twin().compute())


def test_a_run_shows_in_status_and_ends_at_max_hours_with_a_checkpoint(
    lab, ray_running, monkeypatch
):
    from vqalab.store import run_state

    states, seen = [], []
    create = run_state.RunState.__init__
    monkeypatch.setattr(
        run_state.RunState, "__init__", lambda s, cache: (create(s, cache), states.append(s))[0]
    )

    def use_up_the_time_once_it_has_a_forecast():
        deadline = time.monotonic() + 300
        while time.monotonic() < deadline and not seen:
            time.sleep(0.3)
            runs = running_studies(Workspace.open(lab.workspace))
            if runs and "until" in runs[0]["stages"]:
                seen.extend(statuses("tiny", lab.workspace, None, slurm=False))
        states[-1].started_at -= 3600

    Workspace.open(lab.workspace)
    (watcher := threading.Thread(target=use_up_the_time_once_it_has_a_forecast)).start()
    results = lab.run(f"model={SAN}", "train.epochs=100000", "resources.max_hours=1")
    watcher.join()
    assert seen[0]["state"] == "running"
    assert seen[0]["running"][0].startswith("san of san, seed 0: epoch ")
    assert (results.unfinished, results.failures, results.records) == (1, [], [])
    workspace = Workspace.open(lab.workspace)
    assert len(workspace.checkpoint_times()) == 1 and not running_studies(workspace)


def training(seed):
    return Stage("net", "vqalab.training.loop:fit", {}, seed=seed, kind="training")


def test_the_forecast_keeps_the_pace_of_the_finished_stages():
    forecast, stages = Forecast(started_at=0), [training(seed) for seed in range(10)]
    assert forecast.seconds_left(stages, {}, now=1) is None
    for stage in stages[:4]:  # Two at a time took 50 seconds each.
        forecast.record(stage, 50)
    assert forecast.seconds_left(stages[4:], {}, now=100) == 150
    assert forecast.seconds_left(stages[9:], {}, now=100) == 50


def test_the_first_training_is_forecast_from_its_epochs_also_if_it_was_resumed():
    forecast, stages = Forecast(started_at=0), [training(0), training(1)]
    assert forecast.seconds_left(stages, {stages[0].key: "epoch 5.00/10"}, now=0) is None
    left = forecast.seconds_left(stages, {stages[0].key: "epoch 6.00/10"}, now=60)
    assert left == pytest.approx(4 * 60 + 10 * 60)


def test_a_first_plan_says_that_its_time_is_unknown(lab):
    printed = lab.command("plan", "study.yaml", "--set", "model={family: prior}").stdout
    assert "disk more than" in printed and "worker time unknown" in printed
