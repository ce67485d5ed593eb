"""Loading any of transformers' image-text-to-text models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import transformers

from vqalab.devices.compact import load_compact, reading_as_float32
from vqalab.devices.loading import load_whole
from vqalab.errors import InputError
from vqalab.models.umae.backbones.base import Vlm
from vqalab.models.umae.backbones.decoder_only import DecoderOnly
from vqalab.models.umae.backbones.encoder_decoder import EncoderDecoder


def load_generic(
    folder: Path, image_size: int, options: Mapping[str, Any], compact: bool, system: str | None
) -> Vlm:
    """Load the model in `folder`, and set `options` on its image processor."""
    load = load_compact if compact else load_whole
    model = load(transformers.AutoModelForImageTextToText, folder)
    processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    images = processor.image_processor
    if hasattr(images, "do_image_splitting"):  # Tiling a small image adds only cost.
        images.do_image_splitting = False
    for name, value in options.items():
        if not hasattr(images, name):
            raise InputError(f"model.processor: {type(images).__name__} has no setting '{name}'")
        if type(value) is dict:  # The library keeps a setting such as `size` in its own class.
            value = type(getattr(images, name))(**value)
        setattr(images, name, value)
    backbone_class = EncoderDecoder if model.config.is_encoder_decoder else DecoderOnly
    with reading_as_float32(model):  # The backbone tries the model out.
        return backbone_class(model, processor, image_size, system)
