"""A model that is exported for transformers gives the saved answers through its card's program."""

import json
import re
import shutil

import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import vqalab
from tests import tiny_backbones, tiny_vlms, vlm_study
from tests.lab import UMAE_STUDY
from vqalab.cli.main import app
from vqalab.data.text import clean_answer


def program_of(folder, monkeypatch):
    """Run the card's program, and return its names."""
    (program,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    assert "vqalab" not in program
    monkeypatch.chdir(folder)
    exec(program, names := {})
    return names


def record_logits(model):
    """Return a list to which each step of `generate` adds its logits."""
    steps, writer = [], getattr(model, "text_decoder", model)
    writer.register_forward_hook(lambda _, __, output: steps.append(output.logits[0, -1]))
    return steps


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("qwen3", ["model.system=Be brief."]),
        ("qwen3", ["model.bits=4", "model.image_size=48"]),
        ("gemma3", []),
        ("paligemma", []),
        ("internvl", ["model.processor={crop_to_patches: false}", "model.prompt_tokens=false"]),
        ("onevision", ["model.finetune=full"]),
        ("florence", []),
        ("blip", ["model.image_size=48"]),
    ],
)
def test_transformers_alone_gives_the_saved_answers(lab, vlm, monkeypatch, name, changes):
    if name == "florence":
        tiny_backbones.write_florence(lab.folder / name)
    base = vlm(name) if name in tiny_vlms.WRITERS else lab.folder / name
    rows, changes = vlm_study.prepare(lab, base), ["train.epochs=1", *changes]
    saved = {row["id"]: row for row in lab.results(*changes).predictions("umae").to_pylist()}
    vocabulary = json.loads((base / "config.json").read_text())["text_config"]["vocab_size"]
    for adapter in [False] if "model.finetune=full" in changes else [False, True]:
        options = {"set": changes, "workspace": lab.workspace, "adapter": adapter}
        folder = lab.folder / f"adapter-{adapter}"
        vqalab.export(lab.study, "umae", folder, as_="transformers", **options)
        texts = [file for file in folder.iterdir() if file.suffix != ".safetensors"]
        assert not any(str(base.parent) in file.read_text() for file in texts)
        assert (folder / "model.safetensors").exists() != adapter
        shutil.copytree(base, folder / name)  # The card knows only the name of the base's folder.
        program = program_of(folder, monkeypatch)
        steps = record_logits(program["model"])
        for row in rows[::2]:
            steps.clear()
            prompt = program["PROMPTS"]["q-a"].format(question=row["question"])
            answer = program["generate"](Image.open(row["image"]), prompt)
            chosen = torch.stack(steps[name == "florence" :])[:, :vocabulary].softmax(1).amax(1)
            assert clean_answer(answer) == saved[row["id"]]["answer"]
            assert chosen.prod().item() == pytest.approx(saved[row["id"]]["confidence"], rel=2e-3)


def test_the_command_writes_a_model_that_also_explains(lab, monkeypatch):
    lab.study.write_text(f"{UMAE_STUDY}data.scenes: 20\ndecode.q-a: greedy\ntrain.epochs: 4")
    plan = lab.compute()
    saved = lab.results().predictions("umae").to_pylist()[0]
    arguments = [lab.study, "umae", lab.folder / "out", "--workspace", lab.workspace]
    done = CliRunner().invoke(
        app, ["export", *map(str, arguments), "--as", "transformers", "--json"]
    )
    assert json.loads(done.stdout)["card"]["label"] == plan.entries[0].row.label
    program = program_of(lab.folder / "out", monkeypatch)
    assert program["PROMPTS"]["qa-e"] == "<task:qa-e><dataset:0>{question} answer: {answer}"
    (image,) = lab.workspace.glob(f"stages/**/images/{saved['image'].rpartition('/')[2]}")
    prompt = program["PROMPTS"]["qa-e"].format(question=saved["question"], answer=saved["answer"])
    written = program["generate"](Image.open(image), prompt)
    assert written and written.replace(" ", "") == saved["explanation"].replace(" ", "")


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        (["model.finetune=none"], {}, "not finetuned"),
        (["model.finetune=full"], {"adapter": True}, "has no LoRA"),
        (["model={family: prior}"], {}, "not a single model of the family umae"),
        ([], {"as_": "bundle", "adapter": True}, "needs --as transformers"),
        ([], {"as_": "onnx"}, "bundle or transformers"),
    ],
)
def test_what_transformers_could_not_load_is_refused(lab, changes, options, cause):
    vlm_study.prepare(lab, lab.folder / "blip")
    if "model={family: prior}" in changes:
        lab.study.write_text("name: tiny\ndata: {format: table, path: data/questions.jsonl}")
    lab.compute(*changes)
    options = {"as_": "transformers", "set": changes, "workspace": lab.workspace} | options
    with pytest.raises(vqalab.InputError, match=cause):
        vqalab.export(lab.study, "best", lab.folder / "out", **options)
    assert not list(lab.folder.glob("*out*"))
