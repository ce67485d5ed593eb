"""From a design to a network: what is frozen, what is added, and loading what was learnt."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from vqalab.devices.precision import prepare_for_inference
from vqalab.models.umae.backbones.attention import PackedLayout
from vqalab.models.umae.backbones.base import Tokens, Vlm
from vqalab.models.umae.design import TASKS, Design, Lora
from vqalab.training.weights import learned


def build(design: Design) -> Vlm:
    """In float32 on the CPU, with just the weights that `design.finetune` trains unfrozen."""
    network = design.backbone.load()
    network.requires_grad_(design.finetune in ("full", "frozen-vision"))
    if design.finetune == "frozen-vision":
        for part in network.vision():
            part.requires_grad_(False)
    if design.lora:
        _add_lora(network, design.lora)
    if design.datasets:
        network.add_prompt_tokens(len(TASKS) + design.datasets)
    return network


def restore(design: Design, weights: Mapping[str, Tensor], device: str, precision: str) -> Vlm:
    """Ready to run under autocast."""
    network = build(design)
    for name, weight in learned(network, pretrained=True).items():
        weight.data = weights[name]  # still mapped from its file, where a copy would take seconds
    # In 16 bits, most of a small update would be rounded away.
    if design.lora and precision == "float32":
        _merge_lora(network)
    prepare_for_inference(network.to(device), precision)
    return network


def _add_lora(network: Vlm, lora: Lora) -> None:
    """To every linear layer of the blocks that handle text."""
    import peft

    seeing = {module for part in network.vision() for module in part.modules()}
    adapted = {module for block in network.blocks() for module in block.modules()} - seeing
    names = [
        name for name, own in network.named_modules() if own in adapted and type(own) is nn.Linear
    ]
    config = peft.LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=names)  # type: ignore[arg-type]
    peft.inject_adapter_in_model(config, network)


def _merge_lora(network: Vlm) -> None:
    from peft.tuners.lora import LoraLayer

    for name, module in list(network.named_modules()):
        if isinstance(module, LoraLayer):
            module.merge()
            network.set_submodule(name, module.get_base_layer())


def output_losses(
    network: Vlm,
    read: Any,
    prompt_of: np.ndarray,
    outputs: Sequence[Tokens],
    label_smoothing: float = 0.0,
) -> Tensor:
    """Each output's cross-entropy, summed over its tokens."""
    logits = network.follow(read, prompt_of, outputs).float()
    losses = nn.functional.cross_entropy(
        logits, network.joined(outputs), reduction="none", label_smoothing=label_smoothing
    )
    return PackedLayout.of(outputs, network.device).rows(losses).sum(1)
