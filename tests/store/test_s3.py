"""A workspace in a bucket works as one on a disk does. SeaweedFS is the S3 server."""

import json
import os
import shutil
import socket
import subprocess
import uuid
from contextlib import ExitStack, suppress

import pytest
from pyarrow import fs

import vqalab
from benchmarks.stages import execute_here
from tests.cluster.network import eventually
from tests.conftest import S3_KEY, unavailable
from tests.lab import PAIR, SAN, STUDY, accuracies, computed
from tests.store.test_sharing import draw
from vqalab import InputError
from vqalab.api import studies
from vqalab.settings import cache_folder
from vqalab.store.paths import StoragePath
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Stage
from vqalab.store.workspace import Workspace


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    weed = shutil.which("weed") or shutil.which(cache_folder() / "seaweedfs" / "bin" / "weed")
    if not weed:
        unavailable("SeaweedFS is not installed")
    folder = tmp_path_factory.mktemp("s3")
    identity = {
        "name": "lab",
        "credentials": [S3_KEY],
        "actions": ["Admin", "Read", "List", "Write"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    services = ("master", "volume", "filer", "s3")
    names = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        ports = {name: probe.getsockname()[1] for name, probe in zip(names, probes, strict=True)}
    options = ports | {"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1"}
    options |= {"s3.config": folder / "s3.json", "s3.port.iceberg": 0, "master.telemetry": "false"}
    options |= {"master.volumeSizeLimitMB": 64, "volume.max": 100}
    command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    query = f"scheme=http&region=us-east-1&endpoint_override=127.0.0.1:{ports['s3.port']}"

    def has_bucket():
        with suppress(OSError):
            store, _ = fs.FileSystem.from_uri(f"s3://lab?{query}&allow_bucket_creation=true")
            store.create_dir("lab")
            with store.open_output_stream("lab/ready") as stream:
                return stream.write(b"yes")

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stderr=log, cwd=folder) as process,
    ):
        try:
            eventually(has_bucket)
            yield query
        finally:
            process.kill()


@pytest.fixture
def uri(server):
    yield (uri := f"s3://lab/{uuid.uuid4().hex}/?{server}")
    forget_copies(uri)


def forget_copies(uri):
    """Delete this machine's copies, so that it is like a node that has read nothing yet."""
    shutil.rmtree(StoragePath.at(uri).local, ignore_errors=True)


def test_a_study_on_s3_gives_the_disks_numbers_and_is_read_from_anywhere(ray_running, lab, uri):
    from pyarrow.fs import FileSystem
    from ray.tune import ExperimentAnalysis, ResultGrid

    lab.study.write_text(STUDY.replace("table, path: data/questions.jsonl", "shapes, scenes: 30"))
    lab.add(PAIR)
    expected = lab.results()
    results = vqalab.run(lab.study, workspace=uri, progress=False)
    assert not results.failures and results.tables == expected.tables
    assert results.records[0]["predictions"].startswith("s3://lab/")
    forget_copies(uri)
    store, path = FileSystem.from_uri(uri)
    tuned = ExperimentAnalysis(f"{path}/studies/tiny/tune", storage_filesystem=store)
    assert {result.config["variant"] for result in ResultGrid(tuned)} == {"gvqa", "san", "both"}
    ours, theirs = (side.predictions("san").drop_columns("image") for side in (results, expected))
    assert ours == theirs  # Generated images lie in each one's workspace.
    again = vqalab.run(lab.study, workspace=uri, progress=False)
    assert again.stages["computed"] == 0 and again.report.exists()
    assert not list(StoragePath.at(uri).local.rglob("features.npy"))
    bundle = vqalab.export(lab.study, "both", lab.folder / "bundle", workspace=uri)
    assert vqalab.load(bundle).ask(lab.folder / "data/images/0000000.png", "Is it red?")["answer"]

    lab.add("variants.san.train.lr: 0.02")
    execute_here(studies.load_plan(lab.study, (), uri))
    vqalab.run(lab.study, workspace=uri, progress=False)
    assert list(StoragePath.at(uri).local.rglob("features.npy"))
    assert studies.gc(uri, delete=True).as_json()["spare"]["stage san"]["count"] == 1
    assert not studies.gc(uri).items
    assert vqalab.run(lab.study, workspace=uri, progress=False).stages["computed"] == 0


def test_a_search_continues_its_checkpoints_through_s3(lab, uri):
    lab.add(f"variants: {{san: {{model: {SAN}}}}}")
    lab.add("search: {space: {train.lr: [0.01, 0.003]}, trials: 2, rungs: 2}")
    plan = studies.load_plan(lab.study, (), uri)

    def move_to_another_node(plan):
        if computed(plan)["san"] == 2:  # The first rung has trained.
            assert (plan.workspace.root / "checkpoints").entries()
        forget_copies(uri)

    execute_here(plan, after_step=move_to_another_node)
    assert computed(plan)["san"] == 3
    results = studies.Results.write(studies.gather_record(plan))
    assert accuracies(results) == accuracies(lab.results())


@pytest.mark.parametrize("content", ["cut", '"0123456789abcdef"'], ids=["shorter", "same size"])
def test_a_damaged_object_is_never_read_and_is_computed_again(uri, content):
    stage, workspace = Stage("model", draw, {}), Workspace.open(uri)
    artefact = PlanContext(workspace).compute(stage)
    (artefact.place / "value.json").write_text(content)
    forget_copies(uri)
    with pytest.raises(InputError, match="damaged"):
        artefact.json("value")
    (again := PlanContext(workspace)).compute(stage).json("value")
    assert again.state.counts()["computed"] == 1


def test_a_nodes_copy_is_not_taken_for_a_stage_that_was_computed_again(uri):
    stage, workspace = Stage("model", draw, {}), Workspace.open(uri)
    old = PlanContext(workspace).compute(stage).json("value")
    stage.open(workspace).place.remove()
    new = PlanContext(workspace).compute(stage)
    assert new.json("value") == json.loads((new.place / "value.json").read_bytes()) != old


def test_a_wrong_bucket_or_a_secret_in_the_uri_is_refused(server):
    with pytest.raises(InputError, match="cannot be a workspace"):
        Workspace.open(f"s3://other/workspace?{server.replace('=http', '=https')}")
    with pytest.raises(InputError, match="cannot hold a secret") as refusal:
        Workspace.open(f"s3://key:a/{os.environ['AWS_SECRET_ACCESS_KEY']}@lab/w?{server}")
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in str(refusal.value)
