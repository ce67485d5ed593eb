"""Building a network from its design, loading its trained weights, and computing its loss."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from safetensors.torch import load_file
from torch import Tensor, nn

from vqalab.decoding.settings import TASKS
from vqalab.devices.compact import can_be_compact, reading_as_float32
from vqalab.devices.four_bit import FourBitLinear, import_bitsandbytes
from vqalab.devices.precision import move_for_inference
from vqalab.models.umae.backbones.attention import PackedLayout
from vqalab.models.umae.backbones.base import Tokens, Vlm
from vqalab.models.umae.design import Design, Lora
from vqalab.store.artefact import Artefact
from vqalab.training.loop import WEIGHTS
from vqalab.training.weights import learned


def build_network(design: Design, *, compact: bool = False, device: str = "cpu") -> Vlm:
    """Load the backbone on the CPU, and freeze all that is not to be finetuned.

    It is in float32, except that with `compact` its pretrained linear layers may be in 16 bits.
    Any 4-bit layers are packed on `device`, which is much faster on a GPU, and stay there.
    """
    network = design.backbone.load(compact=compact, system=design.system)
    network.requires_grad_(design.finetune in ("full", "frozen-vision"))
    if design.finetune == "frozen-vision":
        for weight in network.vision_weights():
            weight.requires_grad_(False)
    names = text_layers(network)
    if design.lora:
        _add_lora(network, design.lora, names)
    if design.bits:
        for name in (f"{name}.base_layer" if design.lora else name for name in names):
            network.set_submodule(name, FourBitLinear(network.get_submodule(name), device))  # type: ignore[arg-type]
    if design.datasets:
        network.add_prompt_tokens(len(TASKS) + design.datasets)
    return network


def load_network(design: Design, trained: Artefact | None, device: str, precision: str) -> Vlm:
    """Return the network with a training stage's weights, ready for inference under autocast."""
    network = build_network(design, compact=can_be_compact(device, precision), device=device)
    if design.finetune != "none":
        assert trained, "a finetuned network needs its weights"
        load_weights(network, trained)
    # If the adapters were merged in 16 bits, most of a small update would be rounded away.
    if design.lora and precision == "float32" and not design.bits:
        merge_lora(network)
    move_for_inference(network, device, precision)
    return network


def load_weights(network: Vlm, trained: Artefact) -> None:
    """Give a network that was just built the weights of its training stage."""
    weights = load_file(trained / WEIGHTS)
    for name, weight in learned(network, pretrained=True).items():
        weight.data = weights[name]  # It stays mapped from its file; a copy would take seconds.


def continue_from(network: Vlm, trained: Artefact) -> None:
    """Copy an earlier training's weights into a network that is about to be finetuned."""
    saved = load_file(trained / WEIGHTS)
    for name, weight in learned(network, pretrained=True).items():
        if weight is network.prompt_embeddings:  # The number of datasets may differ.
            count = min(len(weight), len(saved[name]))
            weight.data[:count] = saved[name][:count]
        else:
            weight.data.copy_(saved[name])


def text_layers(network: Vlm) -> list[str]:
    """Return the names of the linear layers in the blocks that handle text."""
    vision = {layer for module in network.vision_modules() for layer in module.modules()}
    text = {layer for block in network.blocks() for layer in block.modules()} - vision
    return [name for name, m in network.named_modules() if m in text and type(m) is nn.Linear]


def _add_lora(network: Vlm, lora: Lora, names: list[str]) -> None:
    import_bitsandbytes()
    import peft

    config = peft.LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=names)  # type: ignore[arg-type]
    with reading_as_float32(network):  # An adapter takes the type of its layer.
        peft.inject_adapter_in_model(config, network)


def merge_lora(network: Vlm) -> None:
    """Add each adapter to its layer, in float32. A 4-bit layer is unpacked first."""
    from peft.tuners.lora import LoraLayer

    for name, module in list(network.named_modules()):
        if isinstance(module, LoraLayer):
            if isinstance(module.base_layer, FourBitLinear):
                module.base_layer = module.base_layer.unpacked()
            module.merge()
            network.set_submodule(name, module.get_base_layer())


def output_losses(
    network: Vlm, encoded: Any, prompt_of: np.ndarray, outputs: Sequence[Tokens], smoothing: float
) -> Tensor:
    """Return each output's cross-entropy with this label smoothing, summed over its tokens."""
    logits = network.teacher_force(encoded, prompt_of, outputs).float()
    losses = nn.functional.cross_entropy(
        logits, network.pack(outputs), reduction="none", label_smoothing=smoothing
    )
    return PackedLayout.of(outputs, network.device).pad(losses).sum(1)
