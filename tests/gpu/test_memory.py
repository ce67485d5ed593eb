"""`plan`'s estimate of memory against the peaks of real steps, with random weights.

The models at their real sizes need VQALAB_TEST_DEVICE=cuda, 20 GB of disk and 40 GB of the host's
memory. With `-s`, each case prints its estimates and peaks.
"""

import gc
import shutil
from importlib.util import find_spec

import numpy as np
import pytest
import torch
import transformers as tf
from PIL import Image

from tests import tiny_backbones, tiny_vlms
from tests.gpu.card import IS_REAL
from vqalab.decoding.decoder import DecodeRequest, decode
from vqalab.decoding.settings import Decoding
from vqalab.devices.precision import autocast, cast_frozen_layers, prepare_for_inference
from vqalab.models.prompting.templates import TUNED_PROMPTS
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.models.umae.backbones.sizes import measure_backbone
from vqalab.models.umae.design import Design, Lora
from vqalab.models.umae.memory import MemoryModel
from vqalab.models.umae.network import build_network, output_losses
from vqalab.models.umae.vision_features import VisionInputs
from vqalab.store.pretrained import Pretrained
from vqalab.store.work_item import ExecutionOptions
from vqalab.training.optimizer import Optimizer
from vqalab.training.parallel import WorkerGroup, parallelize
from vqalab.training.settings import TrainSettings

pytestmark = pytest.mark.skipif(not IS_REAL, reason="needs a real card")
PRECISION, PROMPT_TOKENS, OUTPUT_TOKENS = "bfloat16", 32, 40
QWEN_SIZES = {
    # The text model's width, inner width, layers and heads; the vision model's width, inner width
    # and depth; and whether the embeddings are tied.
    "qwen3-vl-2b": ((2048, 6144, 28, 16), (1024, 4096, 24), True),
    "qwen3-vl-8b": ((4096, 12288, 36, 32), (1152, 4304, 27), False),
}


def write_qwen(folder, name):
    (width, inner, layers, heads), (vision_width, vision_inner, depth), is_tied = QWEN_SIZES[name]
    text = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers}
    text |= {"num_attention_heads": heads, "num_key_value_heads": 8, "head_dim": 128}
    rope = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [24, 20, 20]}
    vision = {"hidden_size": vision_width, "intermediate_size": vision_inner, "depth": depth}
    vision |= {"out_hidden_size": width, "deepstack_visual_indexes": [5, 11, 17]}
    text |= {"vocab_size": 151936, "rope_parameters": rope}
    config, processor = tiny_vlms.qwen3_vl(text, vision, pixels=(256**2, 4096**2))
    config.tie_word_embeddings = is_tied
    with torch.device("cuda"):
        model = tf.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def write_blip(folder):
    tokenizer = tf.BertTokenizer({"[PAD]": 0, "[UNK]": 1, "[CLS]": 2, "[SEP]": 3, "[MASK]": 4})
    config = tf.BlipConfig(text_config={"num_attention_heads": 12})
    processor = tf.BlipProcessor(tf.BlipImageProcessor(), tokenizer)
    tiny_backbones.save(folder, tf.BlipForQuestionAnswering, config, processor)


def write_ofa(folder):
    sizes = {"layers": 12, "attention_heads": 16, "ffn_dim": 4096}
    large = {f"{stack}_{key}": n for stack in ("encoder", "decoder") for key, n in sizes.items()}
    large |= {"d_model": 1024, "image_bucket_size": 42, "resnet_blocks": [3, 8, 36]}
    tiny_backbones.write_ofa(folder, vocab_size=59457, resnet_base_width=64, **large)


@pytest.fixture(scope="module")
def source_of(tmp_path_factory):
    """Return a function from a model's name to its source. One model is on the disk at a time."""
    folder, sources = tmp_path_factory.mktemp("large") / "model", {}

    def source(name):
        if name not in sources:
            sources.clear()
            shutil.rmtree(folder, ignore_errors=True)
            writer = {"blip": write_blip, "ofa-large": write_ofa}.get(name)
            writer(folder) if writer else write_qwen(folder, name)
            sources[name] = BackboneSource.of(Pretrained(str(folder), name), None, {})
        return sources[name]

    yield source
    shutil.rmtree(folder, ignore_errors=True)


def peak_of(work):
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    work()
    return torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()


def images_for(network, count, is_stored):
    pixels = [network.preprocess(Image.effect_noise((640, 480), 64).convert("RGB"))]
    if not is_stored:
        return VisionInputs(np.arange(count), pixels=pixels * count, images_per_pass=count)
    with torch.no_grad(), autocast("cuda", PRECISION):
        features = network.compute_features(pixels).to("cpu", torch.bfloat16)
    return VisionInputs(np.arange(count), features[[0] * count])


def train(network, instances, checkpoints, is_stored):
    options = ExecutionOptions(gradient_checkpointing=checkpoints)
    parallelize(network.train(), network.blocks(), WorkerGroup("cuda"), options)
    optimizer = Optimizer(network, TrainSettings(lr=1e-6, precision=PRECISION), 10, "cuda")
    images = images_for(network, instances, is_stored)
    prompts, outputs = [[5] * PROMPT_TOKENS] * instances, [[6] * OUTPUT_TOKENS] * instances
    for step in range(2):  # The first step makes Adam's moments.
        for _ in range(2):  # The second pass adds to gradients that exist.
            with autocast("cuda", PRECISION):
                encoded = images.encode(network, prompts)
                loss = output_losses(network, encoded, np.arange(instances), outputs, 0).mean()
            optimizer.accumulate(loss)
            assert loss.isfinite()
            del encoded, loss
        optimizer.step(step)
        optimizer.inner.zero_grad()


def generate(network, prompts, beams):
    images = images_for(network, prompts, is_stored=True)
    request = DecodeRequest(Decoding(beams=beams, max_tokens=OUTPUT_TOKENS), range(prompts))
    with torch.inference_mode(), autocast("cuda", PRECISION):
        encoded = images.encode(network, [[5] * PROMPT_TOKENS] * prompts)
        decode(network.start_decoding(encoded), [request], end_tokens=[])


def measured_peaks(design, instances, checkpoints):
    """Return the bytes that tensors took and that torch held, in training and then in decoding."""
    network = build_network(design, compact=design.finetune == "lora", device="cuda")
    cast_frozen_layers(network, PRECISION)
    training = peak_of(lambda: train(network, instances, checkpoints, design.finetune != "full"))
    prepare_for_inference(network, PRECISION)
    return training, peak_of(lambda: generate(network, 8, 5))


@pytest.mark.parametrize(
    ("name", "finetune", "bits", "instances", "checkpoints"),
    [
        ("blip", "full", None, 32, False),
        ("ofa-large", "full", None, 8, False),
        ("qwen3-vl-2b", "lora", None, 8, False),
        ("qwen3-vl-2b", "frozen-vision", None, 8, True),
        ("qwen3-vl-8b", "lora", None, 4, False),
        ("qwen3-vl-8b", "lora", 4, 1, False),
        ("qwen3-vl-8b", "lora", 4, 16, True),
    ],
)
def test_the_estimate_is_near_the_peak(source_of, name, finetune, bits, instances, checkpoints):
    if bits and not find_spec("bitsandbytes"):
        pytest.skip("needs bitsandbytes")
    design = Design(
        backbone=source_of(name),
        finetune=finetune,
        lora=Lora() if finetune == "lora" else None,
        bits=bits,
        prompts=TUNED_PROMPTS,
        datasets=1,
        separator="|",
        most_objects=0,
        max_prompt_tokens=256,
    )
    sizes = measure_backbone(design.backbone)
    model = MemoryModel(sizes, design, PRECISION, PROMPT_TOKENS, OUTPUT_TOKENS)
    expected = [model.training(instances, checkpoints=checkpoints), model.decoding(8, 5)]
    if expected[0] > 0.8 * torch.cuda.mem_get_info()[1]:
        pytest.skip("needs a larger card")
    peaks = measured_peaks(design, instances, checkpoints)
    for work, estimate, (used, held) in zip(["training", "decoding"], expected, peaks, strict=True):
        figures = f"estimate {estimate / 1e9:.1f}, peak {used / 1e9:.1f}, held {held / 1e9:.1f} GB"
        figures += f", ratio {used / estimate:.2f}"
        print(f"\n{name} {finetune} {bits=} {instances=} {checkpoints=} {work}: {figures}")
    assert [used for used, _ in peaks] == pytest.approx(expected, rel=0.25)
    assert not bits or peaks[0][1] < 22 * 2**30  # It fits on a card of 24 GB.
