"""Loading any of transformers' image-text-to-text models, in the fastest form that is exact."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor

from vqalab.devices.compact import load_compact, reading_as_float32
from vqalab.devices.loading import load_whole
from vqalab.errors import InputError
from vqalab.models.umae.backbones.decoder_only import DecoderOnly
from vqalab.models.umae.backbones.encoder_decoder import EncoderDecoder, start_tokens
from vqalab.models.umae.backbones.generic import GenericBackbone, reads_tokens_in_each_layer
from vqalab.models.umae.backbones.library_forward import LibraryForward, LibraryForwardOnPixels
from vqalab.models.umae.backbones.masks import mask_without_waiting
from vqalab.models.umae.backbones.processing import PROBE, Processing

MISFITS = (AttributeError, TypeError, ValueError, RuntimeError, LookupError)
"""The library raises these when a model or a processor is called in a way that it does not take."""
_TOLERANCE = 2e-3


class _Reference(NamedTuple):
    """The two tokens that `generate` writes for the probe, and their logits [2, vocabulary]."""

    tokens: list[int]
    logits: Tensor


def load_generic(
    folder: Path,
    image_size: int | None,
    options: Mapping[str, Any],
    compact: bool,
    system: str | None,
) -> GenericBackbone:
    """Load the model in `folder`, in the first form that gives the logits of `generate`."""
    load = load_compact if compact else load_whole
    model = load(transformers.AutoModelForImageTextToText, folder)
    try:
        processing = Processing(folder, image_size, options, system)
        with torch.no_grad(), reading_as_float32(model), processing.probing() as image:
            return _first_exact(model, processing, image)
    except InputError:
        raise
    except MISFITS as error:
        raise cannot_run(type(model).__name__, error) from None


def cannot_run(architecture: str, error: Exception) -> InputError:
    cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
    return InputError(f"model.backbone: cannot run a {architecture} exactly ({cause})")


def _first_exact(model: Any, processing: Processing, image: Image.Image) -> GenericBackbone:
    reference = _generate(model, processing, image)
    mask_without_waiting(model)
    problem: Exception = ValueError("its logits differ from those of transformers")
    for form in _forms(model, processing):
        try:
            if _matches(backbone := form(model, processing, image), reference):
                del backbone.probe_features
                return backbone
        except MISFITS as error:
            problem = error
    raise problem


def _forms(model: Any, processing: Processing) -> list[type[GenericBackbone]]:
    """Return the ways to run the model that are worth a try, with the fastest first."""
    if model.config.is_encoder_decoder:
        return [EncoderDecoder]
    # Given only embeddings, a model would miss its tokens' types. Gemma 3n would even search its
    # whole vocabulary for each token.
    if reads_tokens_in_each_layer(model) or "token_type_ids" in processing.token_names:
        return [LibraryForward, LibraryForwardOnPixels]
    return [DecoderOnly, LibraryForward, LibraryForwardOnPixels]


def _generate(model: Any, processing: Processing, image: Image.Image) -> _Reference:
    inputs: dict[str, Any] = processing.inputs(image)
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = torch.tensor([start_tokens(model)])
    if processing.image_token is not None:  # No reply that we teach holds this token.
        inputs["suppress_tokens"] = [processing.image_token]
    greedy = {"do_sample": False, "num_beams": 1, "min_new_tokens": 2, "max_new_tokens": 2}
    output = model.generate(**inputs, **greedy, output_logits=True, return_dict_in_generate=True)
    return _Reference(output.sequences[0, -2:].tolist(), torch.cat(output.logits))


def _matches(backbone: GenericBackbone, reference: _Reference) -> bool:
    """Whether decoding and teacher forcing both give the library's logits."""
    first = np.zeros(1, int)
    encoded = backbone.encode(backbone.probe_features, first, [backbone.tokenize(PROBE)])

    def is_close(logits: Tensor) -> bool:
        return torch.allclose(logits, reference.logits, _TOLERANCE, _TOLERANCE)

    if not is_close(backbone.teacher_force(encoded, first, [reference.tokens])):
        return False
    decoder = backbone.start_decoding(encoded)
    steps = [decoder.first_logits(), decoder.next_logits(first, np.array(reference.tokens[:1]))]
    return is_close(torch.cat(steps))
