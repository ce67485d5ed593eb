"""Bundles, served from the device under test."""

import requests

import vqalab
from tests.gpu.card import GPUS
from tests.serving.conftest import free_port
from vqalab.serving.settings import Launch


def test_a_server_on_the_card_answers_as_the_cpu_does(ray_running, bundles, scene):
    from ray import serve

    from vqalab.serving import server

    folders = {name: str(bundles / name) for name in ("both", "umae")}
    launch = Launch(bundles=folders, threads=1, gpus=GPUS)
    url = server.deploy(launch, "127.0.0.1", free_port(), is_private=True)
    try:
        for name, folder in folders.items():
            form = {"data": {"question": "Is it red?"}, "files": {"image": scene.read_bytes()}}
            reply = requests.post(f"{url}/v1/models/{name}/answer", timeout=120, **form).json()
            assert reply["answer"] == vqalab.load(folder, "cpu").ask(scene, "Is it red?")["answer"]
    finally:
        serve.shutdown()
