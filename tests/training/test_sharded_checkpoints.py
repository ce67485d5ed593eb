"""Under FSDP each worker saves its own shard, and any number of workers can go on from them."""

import os

import numpy as np
import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch import nn

from vqalab.store.artefact import Draft
from vqalab.store.garbage import Garbage
from vqalab.store.progress import ProgressReporter
from vqalab.store.work_item import ExecutionOptions, StageRun
from vqalab.store.workspace import Workspace, shards_of
from vqalab.training.loop import WEIGHTS, fit
from vqalab.training.settings import TrainSettings

DEVICE = "cuda:0" if os.environ.get("VQALAB_TEST_DEVICE") == "cuda" else "cpu"
SETTINGS = TrainSettings(epochs=3, batch_size=8, lr=0.01, precision="float32")
KEYS = {"again": "a" * 32, "fewer": "b" * 32, "more": "c" * 32, "damaged": "d" * 32}


class Sums:
    images = None
    training_rows = np.arange(24)
    inputs = torch.linspace(-1, 1, 96).view(24, 4).sin()

    def __init__(self):
        self.steps = 0

    def batch(self, network, rows, noise):
        return self.inputs[rows].to(DEVICE)

    def loss(self, network, batch):
        self.steps += 1
        return (network(batch)[:, 0] - batch.sum(1)).square()


def train(folder, key, budget=None):
    """Train, and return the number of steps taken. The weights go to `folder/key`."""
    workspace, objective = Workspace.open(folder), Sums()
    (folder / key).mkdir(exist_ok=True)
    options = ExecutionOptions(checkpoint_seconds=0, fsdp=True)
    checkpoint, progress = workspace.checkpoint(key), ProgressReporter(workspace)
    run = StageRun(Draft(folder / key), 7, DEVICE, checkpoint, options, budget, progress)

    def build():  # Five rows do not divide evenly, and one row leaves a worker with none.
        return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))

    facts = fit(run, SETTINGS, build, objective, [], lambda network: [network[0]])
    assert facts["best_epoch"] == (budget or 3)
    return objective.steps


def work(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", (folder / "store").as_uri(), world_size=2, rank=rank)
    for name in ("again", "fewer", "damaged"):
        train(folder, KEYS[name], budget=2)
    if rank == 0:
        shard = shards_of(Workspace.open(folder).checkpoint(KEYS["damaged"])).local
        with (shard / "6-1-of-2.safetensors").open("rb+") as file:
            file.seek(-8, os.SEEK_END)
            file.write(b"spoiled!")
    dist.barrier()
    steps = [train(folder, KEYS[name]) for name in ("again", "more", "damaged")]
    assert steps == [3, 3, 9]
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    train(folder, "whole")
    train(folder, KEYS["more"], budget=2)
    torch.multiprocessing.spawn(work, (folder,), nprocs=2)
    return folder


def test_each_worker_saves_only_its_shard_of_the_last_step(folder):
    checkpoint = Workspace.open(folder).checkpoint(KEYS["again"])
    shards = [load_file(file) for file in sorted(shards_of(checkpoint).local.iterdir())]
    assert not load_file(checkpoint.local)
    for name in ("network/0.weight", "best/0.weight", "0/exp_avg"):
        assert [len(shard[name]) for shard in shards] == [3, 2]


def test_any_number_of_workers_continues_to_the_same_weights(folder):
    assert train(folder, KEYS["fewer"]) == 3
    for key in KEYS.values():
        expected = load_file(folder / "whole" / WEIGHTS)
        torch.testing.assert_close(load_file(folder / key / WEIGHTS), expected)


def test_shards_go_with_their_checkpoint(folder):
    workspace = Workspace.open(folder)
    shard = next(shards_of(workspace.checkpoint(KEYS["more"])).local.iterdir())
    assert shard in {item.path.local for item in Garbage.find(workspace).items}
    workspace.remove_checkpoint(KEYS["more"])
    assert not shard.parent.exists()
