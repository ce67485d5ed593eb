"""Tests starting, updating, securing and stopping a server."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest
import requests
from ruamel.yaml import YAML

import vqalab
from tests.lab import PAIR, STUDY
from tests.serving.conftest import free_port
from vqalab import InputError
from vqalab.api.serving import write_serve_config
from vqalab.bundles.format import Bundle
from vqalab.cluster.hardware import Node
from vqalab.serving.guard import KEY_VARIABLE, key_digest
from vqalab.serving.launching import fit_to_nodes
from vqalab.serving.service import Service
from vqalab.serving.settings import Deployment, Launch

KEY = "a key of enough length"
QUESTION = "Is there a star?"
TWO_PRIORS = """\
model: {family: prior}
seeds: [0, 1, 2]
ensembles: {two: {members: [prior, prior], combine: mean}}
"""


def ask(url, scene, name="model", **options):
    form = {"data": {"question": QUESTION}, "files": {"image": scene.read_bytes()}}
    return requests.post(f"{url}/v1/models/{name}/answer", timeout=120, **form, **options)


@contextmanager
def under_load(url, scene):
    """Keep asking, and yield a growing list of each reply's confidence, or its failed status."""
    replies, stop = [], threading.Event()

    def keep_asking():
        while not stop.wait(0.02):
            reply = ask(url, scene)
            replies.append(round(reply.json()["confidence"], 3) if reply.ok else reply.status_code)

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(keep_asking) for _ in range(2)]
        try:
            wait_until(lambda: len(replies) > 4)
            yield replies
        finally:
            stop.set()
        for client in clients:
            client.result()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_an_update_drops_no_request_and_a_killed_replica_comes_back(deploy, bundles, scene):
    old, new = (
        round(vqalab.load(bundles / name).ask(scene, QUESTION)["confidence"], 3)
        for name in ("san", "both")
    )
    url = deploy({"model": "san"})
    with under_load(url, scene) as replies:
        deploy({"model": "both"})
        wait_until(lambda: replies[-4:] == [new] * 4)
        assert set(replies) == {old, new}

        from ray import serve

        application = serve.context._get_global_client().get_serve_details()["applications"]
        replicas = application["vqalab"]["deployments"]["models"]["replicas"]
        (pid,) = (replica["pid"] for replica in replicas if replica["state"] == "RUNNING")
        assert listens_only_on_loopback(psutil.Process(pid))
        replies.clear()
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: replies.count(new) > 20)
    assert set(replies) <= {new, 500, 503} and len(replies) - replies.count(new) <= 4


def listens_only_on_loopback(process):
    addresses = [c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"]
    return all(address.endswith("127.0.0.1") for address in addresses)


def test_a_key_is_demanded_and_overload_gets_503(deploy, scene):
    url = deploy({"model": "umae"}, key_sha256=key_digest(KEY), max_batch=1, max_queue=2)
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é"}):
        assert ask(url, scene, headers=headers).status_code == 401
    assert requests.get(f"{url}/metrics").status_code == 401
    assert requests.get(url).ok and requests.get(f"{url}/health").ok
    headers = {"Authorization": f"Bearer {KEY}", "Host": "lab.example"}
    with ThreadPoolExecutor(40) as pool:
        statuses = Counter(
            pool.map(lambda _: ask(url, scene, headers=headers).status_code, range(80))
        )
    assert statuses.keys() == {200, 503}


def test_the_command_serves_a_study_and_ctrl_c_leaves_no_process(lab, scene):
    lab.add(PAIR)
    lab.compute()
    (lab.folder / "serve.yaml").write_text("models: {model: {study: study.yaml, variant: both}}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = lab.command("serve", "serve.yaml", "--port", taken.getsockname()[1])
    assert refused.returncode == 2 and "already in use; try another --port" in refused.stderr

    command = [sys.executable, "-m", "vqalab", "serve", "serve.yaml", "--port", str(free_port())]
    options = {"cwd": lab.folder, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(command, text=True, **options) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert len(ask(url, scene).json()["members"]) == 2
            children = psutil.Process(server.pid).children(recursive=True)
            assert all(map(listens_only_on_loopback, children))
        finally:
            os.killpg(server.pid, signal.SIGINT)  # A terminal signals the whole group too.
        assert server.wait(60) == 0
    assert not psutil.wait_procs(children, timeout=5)[1]


def test_another_host_needs_a_key_and_the_config_is_one_that_serve_accepts(
    bundles, tmp_path, monkeypatch
):
    from ray.serve.schema import ServeDeploySchema

    arguments = (bundles / "both", "0.0.0.0", 8000, tmp_path, tmp_path / "config.yaml")
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    with pytest.raises(InputError, match=KEY_VARIABLE):
        write_serve_config(*arguments)
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    write_serve_config(*arguments)
    text = (tmp_path / "config.yaml").read_text()
    (application,) = ServeDeploySchema(**YAML(typ="safe").load(text)).applications
    assert KEY not in text and Launch(**application.args).key_sha256 == key_digest(KEY)


def test_a_config_for_loopback_says_that_no_service_can_reach_it(bundles, tmp_path, capsys):
    write_serve_config(bundles / "san", "127.0.0.1", 8000, tmp_path, tmp_path / "config.yaml")
    assert "--host 0.0.0.0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("replicas", "cards", "share"),
    [(8, 8, 1), (2, 8, 1), (4, 2, 0.5), (24, 8, 0.33), (1, 8, 0.5), (2, 1, 0.25), (2, 0, 0)],
)
def test_replicas_spread_over_the_cards(replicas, cards, share):
    launch = Launch(bundles={"a": "a"}, replicas={"min": replicas, "max": replicas})
    assert fit_to_nodes(launch, [Node(32, cards)], is_private=True).gpus == share


def test_resources_that_can_never_be_met_are_refused():
    launch = Launch(bundles={"a": "a"}, replicas={"min": 3, "max": 4})
    with pytest.raises(InputError, match="do not fit"):
        fit_to_nodes(launch.model_copy(update={"gpus": 1}), [Node(8, 2)], is_private=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("models: {a: {bundle: x, variant: y}}", "line 1: models.a: 'variant' has no effect"),
        ("models: {a: x}\nreplica: 2", "line 2: replica: unknown key; did you mean 'replicas'"),
        ("models: {a/b: x}", "letters, digits"),
        ("model: {family: san}", "this is a study.*{best: {study: serve.yaml}}"),
    ],
)
def test_a_wrong_deployment_file_names_its_line(tmp_path, text, message):
    (tmp_path / "serve.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        Deployment.read(tmp_path / "serve.yaml")


def test_a_member_is_served_as_the_very_run_that_its_ensemble_holds(lab):
    lab.study.write_text(STUDY.partition("features:")[0] + TWO_PRIORS)
    lab.compute()

    def served_seeds(*members):
        source = "{study: study.yaml, variant: two, seed: 1, member: %s}"
        lines = (f"models.m{n}: {source % member}" for n, member in enumerate(members))
        (file := lab.folder / "serve.yaml").write_text("\n".join(lines))
        write_serve_config(
            file, "127.0.0.1", 8000, lab.workspace, config := lab.folder / "out.yaml"
        )
        folders = YAML(typ="safe").load(config)["applications"][0]["args"]["bundles"].values()
        return [(bundle.name, bundle.card["seed"]) for bundle in map(Bundle.open, folders)]

    with pytest.raises(InputError, match="no member 'prior'; did you mean 'prior-seed"):
        served_seeds("prior")
    # The prior's seeds tie, so on its own it would be served with the first.
    assert served_seeds("prior-seed1", "prior-seed2") == [("prior", 1), ("prior", 2)]


def test_a_replica_runs_a_bundles_own_code_only_if_it_is_trusted(deploy, lab, scene):
    lab.write_manuals_film()
    overrides = ["train.epochs=1", "variants.no-attention=null"]
    lab.compute(*overrides)
    bundle = lab.folder / "bundle"
    vqalab.export(lab.study, "film", bundle, set=overrides, workspace=lab.workspace)
    (lab.folder / "film.py").unlink()
    with pytest.raises(InputError, match="--trust-code"):
        Service(Launch(bundles={"model": str(bundle)}, gpus=0), "replica")
    reply = ask(deploy({"model": bundle}, trusted=["model"]), scene).json()
    expected = vqalab.load(bundle, trust_code=True).ask(scene, QUESTION)
    assert reply["answer"] == expected["answer"] and reply["attention"]
