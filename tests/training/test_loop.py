"""The training loop keeps the best epoch, and resumes exactly."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch import nn

from vqalab.errors import PermanentError
from vqalab.store.artefact import Draft
from vqalab.store.paths import LocalPath
from vqalab.store.progress import ProgressReporter
from vqalab.store.work_item import ExecutionOptions, StageRun
from vqalab.store.workspace import Workspace
from vqalab.training import checkpoint
from vqalab.training.batching import shuffle_rows
from vqalab.training.dropout import MaskPool, Noise
from vqalab.training.loop import fit
from vqalab.training.optimizer import learning_rate
from vqalab.training.settings import TrainSettings


class Line:
    """An objective that fits a line, with scripted scores, an interruption or a NaN loss."""

    images = None
    training_rows = np.arange(100)
    validation_rows = np.arange(2)
    inputs = torch.linspace(-1, 1, 400).view(100, 4)

    def __init__(self, scores=None, stop_at=None, nan_at=None):
        self.scores, self.stop_at, self.nan_at = scores, stop_at, nan_at
        self.steps, self.weights_by_epoch = 0, []

    def batch(self, network, rows, noise):
        return noise.dropout(rows)(self.inputs[rows]), self.inputs[rows].sum(1)

    def loss(self, network, batch):
        self.steps += 1
        if self.steps == self.stop_at:
            raise KeyboardInterrupt
        error = network(batch[0])[:, 0] - batch[1]
        return error.square() * (torch.nan if self.steps == self.nan_at else 1)

    def score(self, network, batch):
        self.weights_by_epoch.append(network[1].weight.clone())
        if self.scores:
            return torch.full((2,), self.scores[len(self.weights_by_epoch) - 1])
        return (network(batch[0])[:, 0] - batch[1]).float().abs().neg().exp()


@pytest.fixture
def train(tmp_path):
    def train(objective, budget=None, name="a", **settings):
        progress = ProgressReporter(Workspace(LocalPath(tmp_path)))
        file, options = LocalPath(tmp_path / name), ExecutionOptions(checkpoint_seconds=0)
        run = StageRun(Draft(tmp_path), 7, "cpu", file, options, budget, progress)
        defaults = {"epochs": 3, "batch_size": 2, "lr": 0.01, "precision": "float32"}

        def build():
            return nn.Sequential(nn.Dropout(0.1), nn.Linear(4, 1))

        facts = fit(run, TrainSettings(**defaults | settings), build, objective, [objective])
        return facts, load_file(tmp_path / "weights.safetensors")["1.weight"].clone()

    return train


def test_the_best_epoch_is_saved_and_not_the_last(train):
    objective = Line(scores=[0.5, 0.7, 0.6])
    facts, weight = train(objective)
    assert facts["best_epoch"] == 2
    assert weight.equal(objective.weights_by_epoch[1])
    assert not weight.equal(objective.weights_by_epoch[2])


def test_patience_stops_once_the_best_score_has_stood_that_long(train):
    scores = [0.5, 0.4, 0.7, 0.6, 0.7, 0.9, 1.0]
    facts, weight = train(objective := Line(scores), epochs=7, patience=2)
    assert (len(facts["curve"]), facts["best_epoch"]) == (5, 5)
    assert weight.equal(objective.weights_by_epoch[4])
    assert len(train(Line(scores), name="b", epochs=7, patience=3)[0]["curve"]) == 7


def test_a_later_rung_trains_nothing_once_patience_has_run_out(train):
    facts, weight = train(Line([0.5, 0.4, 0.3]), budget=3, epochs=6, patience=1)
    resumed, same_weight = train(objective := Line(), epochs=6, patience=1)
    assert objective.steps == 0 and resumed == facts and same_weight.equal(weight)


def test_an_epoch_with_nan_is_never_chosen(train):
    objective = Line(scores=[0.5, 0.7, 0.9], nan_at=120)
    facts, weight = train(objective)
    assert weight.equal(objective.weights_by_epoch[1])
    assert "NaN in epoch 3" in facts["notes"][0]
    with pytest.raises(PermanentError, match="NaN in the first epoch"):
        train(Line(nan_at=1), name="b")


def test_a_batch_that_overflows_float16_is_skipped_and_noted(train):
    facts, weight = train(Line(nan_at=30), precision="float16", dropout=0, lr=0.05)
    assert len(facts["curve"]) == 3 and facts["curve"][-1]["loss"] < 0.3
    assert weight.isfinite().all() and "with 2 rows" in facts["notes"][0]


def test_float16_that_overflows_throughout_is_a_failure(train):
    objective = Line()
    objective.inputs = objective.inputs * 1e6
    with pytest.raises(PermanentError, match="NaN in the first epoch"):
        train(objective, precision="float16")


def test_steps_go_on_while_a_checkpoint_is_written(train, monkeypatch):
    objective, write, later_step = Line(), checkpoint._write, threading.Event()
    loss = objective.loss

    def slow_write(*arguments):
        assert later_step.wait(60)
        write(*arguments)

    def note_step(*arguments):
        if objective.steps == 30:  # The first checkpoint is saved after step 20.
            later_step.set()
        return loss(*arguments)

    monkeypatch.setattr(checkpoint, "_write", slow_write)
    objective.loss = note_step
    assert train(objective)[1].equal(train(Line(), name="plain")[1])


@pytest.mark.parametrize(
    "settings",
    [{}, {"optimizer": "sgd"}, {"optimizer": "rmsprop"}, {"precision": "float16", "clip_norm": 1}],
    ids=str,
)
@pytest.mark.parametrize("stop_at", [25, 51, 133])
def test_an_interrupted_run_continues_exactly(train, settings, stop_at):
    expected, expected_weight = train(Line(), name="whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        train(Line(stop_at=stop_at), **settings)
    resumed = Line()
    facts, weight = train(resumed, **settings)
    assert weight.equal(expected_weight) and facts == expected
    assert resumed.steps <= 150 - stop_at + 21


def test_a_larger_budget_continues_and_a_smaller_one_starts_again(train):
    whole = train(Line(), name="whole")[1]
    first_epoch = train(Line(), budget=1)[1]
    continued = Line()
    assert train(continued)[1].equal(whole) and continued.steps == 100
    assert train(Line(), budget=1)[1].equal(first_epoch)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_every_precision_learns(train, precision):
    facts, _ = train(Line(), precision=precision, dropout=0, lr=0.05)
    assert facts["curve"][-1]["loss"] < 0.3


def test_the_learning_rate_warms_up_and_then_decays():
    settings = TrainSettings(lr=1, warmup=0.2, schedule="linear")
    assert [learning_rate(settings, step, 10) for step in (0, 1, 2, 6)] == [0.5, 1, 1, 0.5]
    decaying = TrainSettings(lr=1, schedule="constant", lr_decay=0.5)
    assert learning_rate(decaying, 3, 10) == 0.125


@given(st.lists(st.integers(0, 5), min_size=1, max_size=50), st.integers(1, 5))
def test_an_epoch_visits_each_row_once_with_images_in_runs(images, per_image):
    images, rows = np.array(images), np.arange(len(images))
    order = shuffle_rows(rows, images, per_image, np.random.default_rng(0))
    assert sorted(order) == list(rows)
    changes = np.count_nonzero(np.diff(images[order]))
    assert changes < np.ceil(np.bincount(images) / per_image).sum()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_masks_are_fair_fresh_and_independent_of_the_batch(dtype):
    noise = Noise(MaskPool(0.5, 0), 1)
    ones, rows = torch.ones(200, 5, 100, dtype=dtype), np.arange(200)
    drop = noise.dropout(rows)
    masks = [
        drop(ones),
        drop(ones),
        noise.dropout(rows, 1)(ones),
        replace(noise, seed=2).dropout(rows)(ones),
    ]
    assert set(masks[0].unique().tolist()) == {0, 2}
    assert masks[0].float().mean().item() == pytest.approx(1, abs=0.01)
    flat = torch.stack([*masks, masks[0].roll(1, 0)]).flatten(1).float()
    assert (flat.corrcoef() - torch.eye(5)).abs().max() < 0.015
    assert noise.dropout(rows[50:60])(ones[:10, :3]).equal(masks[0][50:60, :3])


def test_a_damaged_checkpoint_is_not_continued(train, tmp_path):
    _, expected = train(Line(), name="whole")
    with pytest.raises(KeyboardInterrupt):
        train(Line(stop_at=90))
    content = (tmp_path / "a").read_bytes()
    (tmp_path / "a").write_bytes(content[:-40] + bytes(40))
    _, weight = train(objective := Line())
    assert objective.steps == 150 and weight.equal(expected)


@pytest.mark.parametrize(
    ("questions", "size"), [(50, 16), (2000, 16), (4337, 32), (12_800, 128), (400_000, 128)]
)
def test_the_automatic_batch_gives_a_small_set_enough_steps(questions, size):
    assert TrainSettings().sized_for(questions).batch_size == size
    assert TrainSettings(batch_size=7).sized_for(questions).batch_size == 7
