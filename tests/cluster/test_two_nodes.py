import json
import os
import random
import shutil
import time
from contextlib import suppress

import psutil
import pytest
import torch

from tests.cluster.network import HEAD, Cluster, can_isolate, eventually
from tests.conftest import unavailable
from tests.lab import SAN, finished_at, trained, training_claims, weights
from vqalab.api import studies
from vqalab.cluster.connection import private_folder

TRACED = """
from dataclasses import replace
from pathlib import Path

import ray
from notes.place import FOLDER

from vqalab.models.san.family import San
from vqalab.models.classifier.stages import train_classifier


def train_and_tell(run, **arguments):
    if ray.is_initialized():
        Path(FOLDER, f"trained-on-{ray.util.get_node_ip_address()}").touch()
    return train_classifier(run, **arguments)


class Traced(San):
    def train(self, setup):
        return {"san": replace(super().train(setup)["san"], function=train_and_tell)}
"""
FAULTS = ("worker", "node", "driver")


@pytest.fixture(scope="module")
def cluster():
    if not can_isolate():
        unavailable("two nodes need the right to make network namespaces")
    with private_folder() as folder:
        cluster = Cluster(folder)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.close()


def reply(process):
    assert process.stdout, process.stderr
    return json.loads(process.stdout)


def test_a_submitted_study_trains_across_both_nodes_and_gives_the_local_table(cluster, lab):
    (lab.folder / "traced.py").write_text(TRACED)
    (lab.folder / "notes").mkdir()
    (lab.folder / "notes" / "__init__.py").touch()
    (lab.folder / "notes" / "place.py").write_text(f"FOLDER = {str(lab.folder)!r}")
    traced = SAN.replace("san", "'traced:Traced'")
    lab.add(f"variants: {{traced: {{model: {traced}}}}}\ntrain.optimizer: sgd")
    # 320 rows in batches of 29 leave a last batch of one, so one worker has nothing to do.
    lab.add("train.batch_size: 29")
    expected = lab.twin().results()
    alone = weights(trained(lab.twin().plan(), "san"))

    job = reply(cluster.vqalab(lab, "submit", "study.yaml", "--set=resources.workers=2", "--json"))
    assert job["state"] == "running"
    log = cluster.vqalab(lab, "logs", "--follow")
    assert log.returncode == 0 and expected.tables[0].rows[0][2] in log.stdout, log.stdout
    assert len(list(lab.folder.glob("trained-on-10.*"))) == 2
    assert reply(cluster.vqalab(lab, "status", "tiny", "--json"))["state"] == "finished"
    on_both = trained(lab.plan(), "san")
    assert on_both.facts["workers"] == 2
    torch.testing.assert_close(weights(on_both), alone, atol=1e-5, rtol=1e-4)

    (carried,) = cluster.worker.folder.glob("session_2*/runtime_resources/working_dir_files/*/")
    assert {"vqalab", "code", "job.json"} < {file.name for file in carried.iterdir()}
    assert not [*carried.rglob("*.png"), *carried.rglob("*.parquet"), *carried.rglob("*.jsonl")]
    assert (carried / "code" / "0" / "notes" / "place.py").exists()
    shutil.rmtree(lab.folder / "data")
    assert studies.report(lab.study, workspace=lab.workspace).tables == expected.tables


def test_the_manuals_family_can_be_submitted(cluster, lab):
    lab.write_manuals_film()
    assert cluster.vqalab(lab, "submit", "study.yaml").returncode == 0
    log = cluster.vqalab(lab, "logs", "--follow")
    assert log.returncode == 0 and "Without attention" in log.stdout, log.stdout
    assert lab.results().tables == lab.twin().results().tables


@pytest.mark.parametrize("hidden", ["data", "workspace"])
def test_a_node_that_cannot_see_the_files_fails_the_job_before_any_work(cluster, lab, hidden):
    lab.workspace.mkdir()
    cluster.worker.run("mount", "-t", "tmpfs", "none", lab.folder / hidden, check=True)
    refused = cluster.vqalab(lab, "submit", "study.yaml")
    assert refused.returncode == 2
    assert "node 10.99.0." in refused.stderr and str(lab.folder / hidden) in refused.stderr
    assert not (lab.workspace / "stages").exists()


@pytest.mark.parametrize(
    ("arguments", "token", "cause"),
    [
        (["status"], "wrong", "token is missing or wrong"),
        (["status", "--address=127.0.0.1:9"], None, "no Ray dashboard answers"),
        (["status", f"--address={HEAD}:6379"], None, "no Ray dashboard answers"),
        (["run", "study.yaml", f"--address={HEAD}:6379"], "wrong", "token is missing or wrong"),
        (["submit", "study.yaml", "--set=resources.gpus=1"], None, "do not fit"),
    ],
    ids=["token", "closed port", "not the dashboard", "token of run", "no GPU"],
)
def test_what_cannot_work_is_refused_clearly(cluster, lab, arguments, token, cause):
    refused = cluster.vqalab(lab, *arguments, env={"RAY_AUTH_TOKEN": token} if token else None)
    assert refused.returncode == 2 and cause in refused.stderr, refused.stderr
    assert "Traceback" not in refused.stderr


def test_kills_at_random_moments_lose_no_stage_and_change_no_number(cluster, lab):
    """VQALAB_KILLS sets how many; a study that finishes first is run again."""
    lab.add(f"variants: {{gvqa: {{}}, san: {{model: {SAN}}}}}\nseeds: [0, 1]")
    lab.add("train.epochs: 12\nresources.checkpoint_minutes: 0.002")
    expected, rng = lab.twin().results(), random.Random(0)
    left = [FAULTS[number % 3] for number in range(int(os.environ.get("VQALAB_KILLS", 3)))]

    def status():
        return reply(cluster.vqalab(lab, "status", "tiny", "--json"))

    while left:
        shutil.rmtree(lab.workspace, ignore_errors=True)
        seen, state = {}, "new"
        while state != "finished":
            if state != "running":
                assert cluster.vqalab(lab, "submit", "study.yaml").returncode == 0
            if left:
                count = len(finished_at(lab)) + rng.randint(1, 12)
                with suppress(AssertionError):  # fewer may be left
                    eventually(lambda count=count: len(finished_at(lab)) >= count, 30)
                time.sleep(rng.random())
                seen = finished_at(lab) | seen
                if kill(cluster, left[0], rng):
                    print("killed a", left.pop(0), "after", len(seen), "stages")
            else:
                cluster.vqalab(lab, "logs", "--follow")
            state = status()["state"]
        assert seen.items() <= finished_at(lab).items()
        results = studies.report(lab.study, workspace=lab.workspace)
        assert results.tables == expected.tables
        for variant, seed in (("gvqa", 0), ("gvqa", 1), ("san", 0), ("san", 1)):
            assert results.predictions(variant, seed=seed) == expected.predictions(
                variant, seed=seed
            )


def kill(cluster, fault, rng):
    """Whether there was anything to kill."""
    drivers = cluster.head.processes("-m vqalab job")
    if fault == "node" and drivers:
        cluster.worker.kill()
        cluster.add_worker()
        return True
    busy = (
        "ray::ResourceTrainable",  # Tune's name for a trial's process
        *(f"ray::{name}" for name in ("vcc", "san", "a", "cl", "feat", "pre")),
    )
    workers = [found for node in (cluster.head, cluster.worker) for found in node.processes(*busy)]
    with suppress(IndexError, psutil.NoSuchProcess):
        victim = rng.choice(drivers if fault == "driver" else workers)
        victim.kill()
        return True
    return False


def test_stop_saves_a_checkpoint(cluster, lab):
    lab.add(f"variants: {{san: {{model: {SAN}}}}}\ntrain.epochs: 100000")
    claims = training_claims(lab)
    cluster.vqalab(lab, "submit", "study.yaml")
    eventually(claims)
    assert reply(cluster.vqalab(lab, "stop", "tiny", "--json"))["state"] == "stopped"
    assert len(list(lab.workspace.glob("checkpoints/*.safetensors"))) == 1
