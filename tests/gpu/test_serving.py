"""Bundles, served from the device under test."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import torch

import vqalab
from tests.cluster.network import eventually
from tests.gpu.card import GPUS
from tests.serving.conftest import free_port
from vqalab.serving.settings import Launch

MODELS = ("san", "both", "umae")  # a classifier, an ensemble and a generator
QUESTION, CHOICES = "Is it red?", ["yes", "no"]


@pytest.fixture(scope="module")
def url(ray_running, bundles):
    from ray import serve

    from vqalab.serving import server

    folders = {name: str(bundles / name) for name in MODELS}
    launch = Launch(bundles=folders, threads=1, gpus=None if GPUS else 0)
    try:
        yield server.deploy(launch, "127.0.0.1", free_port(), is_private=True)
    finally:
        serve.shutdown()


def ask(url, name, scene):
    form = {"question": QUESTION, "choices": CHOICES}
    address = f"{url}/v1/models/{name}/answer"
    return requests.post(address, form, files={"image": scene.read_bytes()}, timeout=300)


def in_replica(function):
    """Call `function` in the process of the server's only replica."""
    import ray

    def call(_):  # The pretend card is missing from threads that Ray's C++ code starts.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function).result()

    actors = ray.util.list_named_actors(all_namespaces=True)
    (replica,) = (actor for actor in actors if actor["name"].startswith("SERVE_REPLICA"))
    return ray.get(ray.get_actor(**replica).__ray_call__.remote(call))


def assert_same_reply(reply, expected):
    assert (reply["answer"], reply.get("choice")) == (expected["answer"], expected.get("choice"))
    assert reply.get("confidence") == pytest.approx(expected.get("confidence"), abs=0.02)
    assert reply.keys() - {"model", "origin"} == expected.keys()


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_bundle_answers_on_the_card_as_on_the_cpu(card, bundles, scene, name):
    expected = vqalab.load(bundles / name, "cpu").ask(scene, QUESTION, CHOICES)
    assert_same_reply(vqalab.load(bundles / name).ask(scene, QUESTION, CHOICES), expected)


def test_a_server_answers_on_the_card_as_on_the_cpu(url, bundles, scene):
    for name in MODELS:
        expected = vqalab.load(bundles / name, "cpu").ask(scene, QUESTION, CHOICES)
        assert_same_reply(ask(url, name, scene).json(), expected)
    assert not GPUS or in_replica(lambda: torch.cuda.memory_allocated()) > 0


@pytest.mark.skipif(not GPUS, reason="needs a card")
def test_a_replica_with_a_cuda_fault_is_replaced(url, scene):
    def read_out_of_bounds():
        with pytest.raises(RuntimeError, match="device-side assert"):
            torch.ones(2, device="cuda")[torch.tensor([5], device="cuda")].item()

    answer = ask(url, "san", scene).json()["answer"]
    in_replica(read_out_of_bounds)
    assert ask(url, "san", scene).status_code == 500
    assert eventually(lambda: ask(url, "san", scene), 300).json()["answer"] == answer
