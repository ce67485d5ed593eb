"""Writing a finetuned network as a folder that transformers loads without vqalab.

The task and dataset tokens become tokens of the tokenizer and rows of the embeddings. The folder's
generation config is greedy, and keeps the model from writing those tokens.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from vqalab.decoding.settings import TASKS
from vqalab.devices.four_bit import FORMAT
from vqalab.errors import InputError
from vqalab.models.umae.backbones.blip import Blip
from vqalab.models.umae.backbones.chat_template import library_inputs, system_turn
from vqalab.models.umae.backbones.generic import reads_tokens_in_each_layer
from vqalab.models.umae.backbones.processing import PROBE, load_processor
from vqalab.models.umae.design import Design
from vqalab.models.umae.network import build_network, load_weights, merge_lora
from vqalab.store.artefact import Artefact
from vqalab.training.weights import learned

_GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
_KEPT_TOKEN_IDS = ("bos_token_id", "pad_token_id", "decoder_start_token_id", "forced_bos_token_id")


@dataclass(frozen=True)
class Usage:
    """What code that loads the folder must know, beyond what its files say."""

    model_class: str
    start_tokens: int
    """An encoder-decoder's output opens with this many. With 0, it opens with the prompt."""
    is_chat: bool
    opening_turns: list[dict[str, Any]]
    processor_options: dict[str, Any]
    """The processor's own defaults would override these settings of its image processor."""
    embedding_rows: int | None
    """The base model's embeddings must first grow to this many rows, if any."""
    quantization: dict[str, Any] | None
    """An adapter's base model is loaded with these arguments of `BitsAndBytesConfig`."""


def token_names(design: Design) -> list[str]:
    """Return the texts of the tokens −1, −2 and so on, which the network has added."""
    names = [f"<task:{task}>" for task in TASKS]
    return [*names, *(f"<dataset:{n}>" for n in range(design.datasets))] if design.datasets else []


def write_folder(design: Design, trained: Artefact, folder: Path, *, as_adapter: bool) -> Usage:
    """Write the whole model in float32, or only its LoRA adapter, and its processor."""
    # An adapter does not depend on the form of the frozen weights, so they stay as they are stored.
    built = design.model_copy(update={"bits": None}) if as_adapter else design
    network: Any = build_network(built, compact=as_adapter)
    load_weights(network, trained)
    model, processor = network.model, _processor(design, network)
    names = token_names(design)
    if names and not isinstance(network, Blip) and reads_tokens_in_each_layer(model):
        raise InputError("this model cannot take new tokens; train with model.prompt_tokens: false")
    processor.tokenizer.add_tokens(names, special_tokens=True)
    ids = processor.tokenizer.convert_tokens_to_ids(names)
    system = design.system
    if names and not isinstance(network, Blip):
        _check_tokens(network, processor, system, names[0], ids[0])
    rows = max(ids) + 1 if ids and max(ids) >= network.word_embeddings().num_embeddings else None
    generation = _generation_config(network, ids)
    if as_adapter:
        _write_adapter(network, design, ids, folder)
    else:
        _write_whole(network, design, ids, rows, generation, folder)
    generation.save_pretrained(folder)
    processor.save_pretrained(folder)
    options = design.backbone.processor
    return Usage(
        type(model).__name__,
        start_tokens=1 if isinstance(network, Blip) else len(getattr(network, "start_tokens", ())),
        is_chat=design.backbone.is_chat,
        opening_turns=[system_turn(processor, system)] if system else [],
        processor_options={k: options[k] for k in processor.images_kwargs if k in options},
        embedding_rows=rows if as_adapter else None,
        quantization=_quantization(model) if as_adapter and design.bits else None,
    )


def _processor(design: Design, network: Any) -> Any:
    source = design.backbone
    options = dict(source.processor)
    if isinstance(network, Blip):
        options["size"] = {"height": source.image_size, "width": source.image_size}
    return load_processor(source.model.folder(), source.image_size, options)


def _check_tokens(network: Any, processor: Any, system: str | None, name: str, token: int) -> None:
    """Refuse a tokenizer that would change a prompt's words once a token of ours precedes them."""
    side = network.processing.image_size or 64
    theirs = library_inputs(processor, Image.new("RGB", (side, side)), name + PROBE, system)
    ours = network.processing.layout((side, side)).around([token, *network.tokenize(PROBE)])
    if theirs["input_ids"][0].tolist() != ours["input_ids"].tolist():
        raise InputError(
            "this model's tokenizer reads a prompt differently after a new token, so transformers "
            "would give other answers; train with model.prompt_tokens: false"
        )


def _generation_config(network: Any, added: list[int]) -> Any:
    old = getattr(network.model, "generation_config", None)
    kept = {name: getattr(old, name, None) for name in _KEPT_TOKEN_IDS}
    ends = list(network.end_tokens)
    return transformers.GenerationConfig(
        **_GREEDY, **kept, eos_token_id=ends, suppress_tokens=added or None
    )


def _write_whole(
    network: Any, design: Design, ids: list[int], rows: int | None, generation: Any, folder: Path
) -> None:
    model = network.model
    if design.lora:
        merge_lora(network)
    if rows:  # BLIP's two halves have embeddings of their own, but share their config.
        for part in (
            [model.text_encoder, model.text_decoder] if isinstance(network, Blip) else [model]
        ):
            part.resize_token_embeddings(rows, mean_resizing=False)
    if ids:
        table = network.word_embeddings().weight
        table.data = table.data.index_copy(0, torch.tensor(ids), network.prompt_embeddings.data)
    model.generation_config = generation
    model.save_pretrained(folder)


def _write_adapter(network: Any, design: Design, ids: list[int], folder: Path) -> None:
    import peft

    assert design.lora
    trained = learned(network.model, pretrained=True)
    tensors = {name.replace(".default.", "."): weight.data for name, weight in trained.items()}
    layers = sorted({name.partition(".lora_")[0] for name in tensors})
    table = next(n for n, m in network.model.named_modules() if m is network.word_embeddings())
    if ids:
        tensors[f"{table}.token_adapter.trainable_tokens_delta"] = network.prompt_embeddings.data
    base = design.backbone.model
    config = peft.LoraConfig(
        r=design.lora.rank,
        lora_alpha=design.lora.alpha,  # type: ignore[arg-type]
        target_modules=layers,
        trainable_token_indices={table: ids} if ids else None,
        base_model_name_or_path=base.public_name,
        revision=base.hub_revision,
        inference_mode=True,
    )
    config.save_pretrained(str(folder))
    tensors = {f"base_model.model.{name}": tensor for name, tensor in tensors.items()}
    save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})


def _quantization(model: nn.Module) -> dict[str, Any]:
    """Return the settings with which transformers packs the layers that have an adapter, only."""

    def unadapted(module: nn.Module, prefix: str) -> list[str]:
        inner = list(module.modules())
        if not any(hasattr(layer, "lora_A") for layer in inner):
            return [prefix[:-1]] if any(isinstance(layer, nn.Linear) for layer in inner) else []
        children = () if hasattr(module, "lora_A") else module.named_children()
        return [found for name, child in children for found in unadapted(child, f"{prefix}{name}.")]

    skipped = unadapted(model, "")
    return {"load_in_4bit": True, "bnb_4bit_quant_type": FORMAT, "llm_int8_skip_modules": skipped}
