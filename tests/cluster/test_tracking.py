import pytest

from tests.lab import SAN, accuracies, trained
from vqalab import InputError


def test_curves_reach_tensorboard_and_mlflow_while_training_runs(ray_running, lab, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(lab.folder)
    from mlflow import MlflowClient
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    store = f"sqlite:///{lab.folder}/mlflow.db"
    lab.add(f"variants: {{san: {{model: {SAN}}}}}\ntrain.epochs: 60")
    lab.add(f"track: {{tensorboard: boards, mlflow: '{store}'}}")
    results = lab.run()
    model = trained(lab.plan(), "san")
    losses = [point["loss"] for point in model.facts["curve"]]

    (folder,) = (lab.folder / "boards" / "tiny").iterdir()
    events = EventAccumulator(str(folder)).Reload().Scalars("ray/tune/san/loss")
    assert [event.value for event in events] == pytest.approx(losses, rel=1e-5)
    assert events[0].wall_time < (model / "manifest.json").stat().st_mtime
    client = MlflowClient(store)
    (run,) = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
    assert run.info.status == "FINISHED" and run.data.params["variant"] == "san"
    history = client.get_metric_history(run.info.run_id, "san/loss")
    assert [(point.step, point.value) for point in history] == list(enumerate(losses, 1))
    assert run.data.metrics["test/accuracy"] == accuracies(results)["san", 0]

    lab.run("seeds=[0, 1]")  # The cached cell is not sent again.
    assert len(list((lab.folder / "boards" / "tiny").iterdir())) == 2


def test_a_missing_tracker_is_reported_before_training(lab, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name, *_: name != "wandb")
    with pytest.raises(InputError, match="needs the package wandb"):
        lab.run("track.wandb=project")
