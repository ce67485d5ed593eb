"""What `plan` knows of a backbone without its weights: its memory, and whether it would run."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import vqalab
from tests import tiny_backbones as tiny
from tests import tiny_vlms, vlm_study
from vqalab.cli.display import show_plan
from vqalab.devices.precision import cast_frozen_layers
from vqalab.models.umae.backbones.sizes import measure_backbone
from vqalab.models.umae.memory import MemoryModel
from vqalab.models.umae.network import build_network, output_losses
from vqalab.models.umae.vision_features import VisionInputs


def design_of(lab, *changes):
    return lab.plan(*changes).entries[0].cell.model.trained["umae"].arguments["design"]


@pytest.mark.parametrize(
    ("name", "bits"), [("qwen3", 4), ("gemma3", "null"), ("blip", "null"), ("ofa", "null")]
)
def test_the_estimate_counts_the_bytes_of_the_weights(lab, vlm, name, bits):
    tiny.write_ofa(lab.folder / "ofa")
    vlm_study.prepare(lab, vlm(name) if name in tiny_vlms.WRITERS else lab.folder / name)
    design = design_of(lab, f"model.bits={bits}", *["model.image_size=64"] * (name == "ofa"))
    network = build_network(design)
    cast_frozen_layers(network, "bfloat16")
    tensors = [weight for weight in network.parameters() if not weight.requires_grad]
    tensors += [t for key, t in network.named_buffers() if key.endswith(("packed", "scales"))]
    model = MemoryModel(measure_backbone(design.backbone), design, "bfloat16", 1, 1)
    assert model.frozen_weights() == pytest.approx(sum(t.nbytes for t in tensors), rel=0.03)


def test_the_estimate_is_near_what_the_backward_pass_keeps(lab, vlm):
    vlm_study.prepare(lab, vlm("qwen3"))
    design = design_of(lab, "model.lora.rank=1")
    network, kept = build_network(design), {}
    features = network.compute_features([network.preprocess(Image.new("RGB", (640, 480)))])
    cast_frozen_layers(network, "bfloat16")

    def bytes_kept(count):
        kept.clear()
        images = VisionInputs(np.zeros(count, int), features)
        with (
            torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor),
            torch.autocast("cpu", torch.bfloat16),
        ):
            encoded = images.encode(network, [[5] * 8] * count)
            output_losses(network, encoded, np.arange(count), [[6]] * count, 0)
        return sum(storage.nbytes() for storage in kept.values())

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    model = MemoryModel(measure_backbone(design.backbone), design, "bfloat16", 8, 1)
    expected = model.training(2) - model.training(1)
    assert bytes_kept(2) - bytes_kept(1) == pytest.approx(expected, rel=0.3)


def test_plan_shows_that_4_bits_fit_an_8b_model_on_24_gb(lab, capsys):
    text = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36}
    text |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 151936}
    config, processor = tiny_vlms.qwen3_vl(text, {"out_hidden_size": 4096}, (256**2, 4096**2))
    for part in (config, processor):
        part.save_pretrained(folder := lab.folder / "large")
    (folder / "model.safetensors").touch()  # No weight is read.
    vlm_study.prepare(lab, folder)
    lab.add("train.precision: bfloat16\nvariants: {lora: {}, small: {model.bits: 4}}")
    lab.add("variants.full: {model.finetune: full}\nvariants.untuned: {model.finetune: none}")
    preview = vqalab.plan(lab.study, workspace=lab.workspace)
    lora, small, full, untuned = preview["gpu_memory"]
    assert small["least"] < 16e9 < 24e9 < lora["least"] < lora["training"]
    assert full["least"] > 16 * 8.7e9 and untuned["training"] is None
    show_plan(preview)
    assert "GPU memory, estimated" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("config", "change", "cause"),
    [
        ({"model_type": "internvl_chat"}, None, "'internvl_chat', which is not among"),
        ({"quantization_config": {"quant_method": "awq"}}, None, "stored quantized"),
        ({}, "model.processor={max_tiles: 2}", "has no setting 'max_tiles'"),
        ({}, "model.system=Be brief.", "takes no system message"),
    ],
)
def test_plan_refuses_what_loading_would(lab, vlm, config, change, cause):
    folder = shutil.copytree(vlm("internvl"), lab.folder / "model")
    file, chat = folder / "config.json", folder / "chat_template.jinja"
    file.write_text(json.dumps(json.loads(file.read_text()) | config))
    chat.write_text(chat.read_text().replace("in messages", "in messages if m.role != 'system'"))
    (folder / "model.safetensors").write_bytes(b"")
    vlm_study.prepare(lab, folder)
    with pytest.raises(vqalab.InputError, match=cause):
        vqalab.plan(lab.study, set=[change] if change else [], workspace=lab.workspace)


def test_plan_refuses_a_model_whose_image_encoder_reads_the_question(lab):
    images, tokenizers = transformers.BlipImageProcessor(), [tiny_vlms.qwen_tokenizer()] * 2
    transformers.InstructBlipProcessor(images, *tokenizers, 4).save_pretrained(lab.folder / "model")
    transformers.InstructBlipConfig().save_pretrained(lab.folder / "model")
    (lab.folder / "model" / "model.safetensors").touch()
    vlm_study.prepare(lab, lab.folder / "model")
    with pytest.raises(vqalab.InputError, match=r"qformer_\w+ depends on the question"):
        vqalab.plan(lab.study, workspace=lab.workspace)
