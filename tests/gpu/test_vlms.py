"""Today's vision-language models, trained, decoded and served on the device under test."""

import shutil
from importlib.util import find_spec

import pytest
import requests

import vqalab
from benchmarks.stages import run_stages
from tests import vlm_study
from tests.gpu.card import GPUS, device_name
from tests.lab import Lab, trained
from tests.serving.conftest import free_port
from vqalab.serving.settings import Launch
from vqalab.store.work_item import ExecutionOptions


@pytest.fixture(scope="module")
def on_cpu(fixtures, vlm, tmp_path_factory):
    """For each model, a lab in which it was trained on the CPU and exported, and a question."""
    labs = {}
    for name in vlm_study.NAMES:
        lab = Lab(shutil.copytree(fixtures, tmp_path_factory.mktemp(name) / "lab"))
        row = vlm_study.prepare(lab, vlm(name))[1]
        lab.compute()
        vqalab.export(lab.study, "umae", lab.folder / "bundle", workspace=lab.workspace)
        labs[name] = lab, row
    return labs


@pytest.mark.parametrize(("name", "bits"), [*((n, "null") for n in vlm_study.NAMES), ("qwen3", 4)])
def test_lora_learns_in_bfloat16_what_a_cpu_does(on_cpu, card, name, bits):
    if bits == 4 and not find_spec("bitsandbytes"):
        pytest.skip("needs bitsandbytes")
    lab, _ = on_cpu[name]
    expected = trained(lab.plan(), "umae").facts["curve"]
    plan = lab.twin().plan("train.precision=bfloat16", f"model.bits={bits}")
    options = ExecutionOptions(gradient_checkpointing=name in ("qwen3", "gemma3"))
    while work := plan.runnable():
        run_stages(plan.state, [goal for item in work for goal in item.goals], card.device, options)
        plan.advance()
    artefact = trained(plan, "umae")
    first, *_, last = artefact.facts["curve"]
    assert first["loss"] == pytest.approx(expected[0]["loss"], rel=0.1)
    assert last["loss"] < 0.8 * first["loss"]
    assert artefact.manifest["device"] == device_name() and all(map(plan.is_finished, plan.entries))


def test_a_server_answers_on_the_card_as_on_the_cpu(ray_running, on_cpu):
    from ray import serve

    from vqalab.serving import server

    folders = {name: str(lab.folder / "bundle") for name, (lab, _) in on_cpu.items()}
    launch = Launch(bundles=folders, threads=1, gpus=None if GPUS else 0)
    try:
        url = server.deploy(launch, "127.0.0.1", free_port(), is_private=True)
        for name, (_, row) in on_cpu.items():
            form = {"data": {"question": row["question"]}, "timeout": 300}
            files = {"image": row["image"].read_bytes()}
            reply = requests.post(f"{url}/v1/models/{name}/answer", files=files, **form).json()
            expected = vqalab.load(folders[name], "cpu").ask(row["image"], row["question"])
            assert reply["answer"] == expected["answer"]
            assert reply["confidence"] == pytest.approx(expected["confidence"], abs=0.02)
    finally:
        serve.shutdown()
