"""The stage that finds, without its weights, whether a backbone runs and how large it is.

The model is built on torch's meta device, where tensors have shapes but take no memory.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import transformers
from PIL import Image
from torch import nn
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from vqalab.errors import InputError
from vqalab.models.umae.backbones.auto import MISFITS, cannot_run
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.models.umae.backbones.generic import transformer_blocks
from vqalab.models.umae.backbones.ofa_config import STRIDE, OfaConfig
from vqalab.models.umae.backbones.ofa_network import Decoder, Encoder
from vqalab.models.umae.backbones.processing import Processing
from vqalab.models.umae.memory import BackboneSizes, Stack
from vqalab.store.work_item import StageRun

_PHOTO = (640, 480)
"""Sizes are given for an image like COCO's."""
_KEY_OR_VALUE = re.compile(r"(k_proj|v_proj|key|value)$")
_CROSS_ATTENTION = re.compile(r"cross_?att|encoder_attn")


class _Skeleton(NamedTuple):
    """A model without weights, and the lengths of the sequences that one image gives."""

    model: nn.Module
    vision: nn.Module
    blocks: Sequence[nn.Module]
    patches: int
    """The vision model's first block works on this many tokens."""
    regions: int
    """The text model gets this many vision features."""
    frame: int
    """A prompt has this many tokens besides its words, the image's included."""
    has_encoder: bool


def measure(run: StageRun, source: BackboneSource, system: str | None) -> dict[str, Any]:
    """Return the fields of the backbone's `BackboneSizes`. This is the stage `sizes`."""
    return measure_backbone(source, system).model_dump()


def measure_backbone(source: BackboneSource, system: str | None = None) -> BackboneSizes:
    """Count a backbone's weights and activations. Raise an `InputError` if it would be refused."""
    transformers.logging.set_verbosity_error()
    kind = source.config["model_type"]
    skeleton = {"ofa": _ofa, "blip": _blip}.get(kind, lambda s: _generic(s, system))(source)
    model, seeing = skeleton.model, set(skeleton.vision.modules())
    names = {module: name for name, module in model.named_modules()}
    text = [block for block in skeleton.blocks if block not in seeing]
    encoder = [b for b in text if skeleton.has_encoder and "decoder" not in names[b]]
    vision = [block for block in skeleton.blocks if block in seeing]
    linear = [layer for block in text for layer in block.modules() if type(layer) is nn.Linear]
    tables = {table.weight for table in _of_type(model, nn.Embedding)}
    matrices = _of_type(model, nn.Linear | nn.Conv2d)
    deeper = source.config.get("vision_config", {}).get("deepstack_visual_indexes", ())
    return BackboneSizes(
        weights=_count(model.parameters()),
        vision_weights=_count(skeleton.vision.parameters()),
        vision_matrices=_count(layer.weight for layer in matrices if layer in seeing),
        block_matrices=_count(layer.weight for layer in linear),
        other_matrices=_count(m.weight for m in set(matrices) - seeing - set(linear)),
        tied_weights=_count(m.weight for m in matrices if m.weight in tables),
        largest_matrix=max(layer.weight.numel() for layer in linear),
        block_channels=sum(sum(layer.weight.shape) for layer in linear),
        vocabulary=source.vocabulary_size or max(map(len, tables)),
        patches=skeleton.patches,
        regions=skeleton.regions,
        frame=skeleton.frame,
        feature_values=source.values_per_image
        or skeleton.regions * linear[0].in_features * (1 + len(deeper)),
        vision=_stack(vision, names.__getitem__),
        encoder=_stack(encoder, names.__getitem__),
        decoder=_stack([block for block in text if block not in encoder], names.__getitem__),
    )


def _stack(blocks: Sequence[nn.Module], name_of: Callable[[nn.Module], str]) -> Stack:
    """Count the values that these blocks keep for the backward pass, for each token."""
    totals = dict.fromkeys(Stack.model_fields, 0.0) | {"blocks": len(blocks)}
    first_width = 0
    for block in blocks:
        layers = {name_of(m): m.weight.shape for m in _of_type(block, nn.Linear | nn.Conv2d)}
        cached = {name for name in layers if _KEY_OR_VALUE.search(name)}
        crossing = {name for name in cached if _CROSS_ATTENTION.search(name)}
        shapes = [shape[:2] for name, shape in layers.items() if name not in crossing]
        width = shapes[0][1] if len(next(iter(layers.values()))) == 2 else shapes[0][0]
        first_width = first_width or width
        # A convolutional network halves the side of its grid wherever it doubles its width.
        share = (first_width / width) ** 2
        norms = sum("Norm" in type(m).__name__ for m in block.modules())
        norms -= len(_of_type(block, nn.BatchNorm2d))  # These keep their input in 16 bits.
        # A block keeps its layers' inputs and outputs, and what its activation function makes.
        totals["values"] += share * (sum(map(sum, shapes)) + max(shape[0] for shape in shapes))
        totals["norm_values"] += share * norms * width
        totals["input_values"] += share * width
        totals["cross_values"] += sum(layers[name][0] for name in crossing)
        totals["cached_values"] += sum(layers[name][0] for name in cached - crossing)
    return Stack.model_validate(totals)


def _generic(source: BackboneSource, system: str | None) -> _Skeleton:
    folder, kind = source.model.folder(), source.config["model_type"]
    if kind not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        raise InputError(
            f"model.backbone: {source.model.name} is of the type '{kind}', which is not among the "
            f"image-text-to-text models of transformers {transformers.__version__}"
        )
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        with torch.device("meta"):
            model = transformers.AutoModelForImageTextToText.from_config(config)
        processing = Processing(folder, source.image_size, source.processor, system)
        pixels, regions = processing.pixels(Image.new("RGB", _PHOTO))
        layout = processing.layout(_PHOTO)
    except (*MISFITS, OSError) as error:
        raise cannot_run(MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES[kind], error) from None
    vision = model.get_encoder(modality="image")
    if vision is model.get_encoder() and config.is_encoder_decoder:  # It lies in the text encoder.
        vision = vision.get_encoder(modality="image")
    vision = nn.Identity() if vision in (model, model.base_model) else vision
    values = sum(tensor.numel() for tensor in pixels.values() if tensor.is_floating_point())
    patches = 0
    for first in _of_type(vision, nn.Conv2d | nn.Conv3d | nn.Linear)[:1]:
        patches = values // (first.weight.shape[1] * math.prod(getattr(first, "stride", ())))
    frame = len(layout.by_token["input_ids"]) - layout.end + layout.start
    blocks, has_encoder = transformer_blocks(model), config.is_encoder_decoder
    return _Skeleton(model, vision, blocks, patches, regions, frame, has_encoder)


def _blip(source: BackboneSource) -> _Skeleton:
    config: Any = transformers.BlipConfig.from_pretrained(source.model.folder())
    with torch.device("meta"):
        model = transformers.BlipForQuestionAnswering(config)
    regions = source.values_per_image // config.vision_config.hidden_size
    blocks = transformer_blocks(model)
    return _Skeleton(model, model.vision_model, blocks, regions, regions, 2, True)


def _ofa(source: BackboneSource) -> _Skeleton:
    config = OfaConfig.read(source.model.folder())
    with torch.device("meta"):
        encoder, decoder = Encoder(config), Decoder(config)
    decoder.output_projection.weight = encoder.embed_tokens.weight
    model, vision = nn.ModuleDict({"encoder": encoder, "decoder": decoder}), encoder.embed_images
    regions = math.ceil((source.image_size or 0) / STRIDE) ** 2
    blocks = [*vision.blocks(), *encoder.layers, *decoder.layers]
    return _Skeleton(model, vision, blocks, 16 * regions, regions, regions + 2, True)


def _of_type(model: nn.Module, kind: Any) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, kind)]


def _count(weights: Any) -> int:
    return sum(weight.numel() for weight in weights)
