"""Any of transformers' image-text-to-text models, through the library's own forward pass.

Vision features are computed apart and put in as embeddings. Loading checks that this gives what
the model computes from pixels, and refuses a model for which it does not.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_layers import GradientCheckpointingLayer

from vqalab.errors import InputError
from vqalab.models.umae.backbones.base import Pixels, Tokens, Vlm
from vqalab.models.umae.backbones.chat_template import library_inputs, prompt_affixes, reply_affixes
from vqalab.models.umae.backbones.masks import mask_without_waiting

_PROBE = "What is this?"
_PROBE_TOLERANCE = 2e-3


class GenericBackbone(Vlm):
    """What decoder-only models and encoder-decoders have in common."""

    def __init__(self, model: Any, processor: Any, image_size: int, system: str | None) -> None:
        super().__init__()
        self.model, self._tokenizer = model, processor.tokenizer
        mask_without_waiting(model)
        # Other threads preprocess images, and a tokenizer keeps the options of its last call.
        self._image_processor, self._size = deepcopy(processor), (image_size, image_size)
        self._reply_prefix, closing = reply_affixes(processor)
        eos = np.ravel(model.generation_config.eos_token_id or self._tokenizer.eos_token_id)
        self.end_tokens = tuple(dict.fromkeys([*closing, *eos.tolist()]))
        noise = np.random.default_rng(0).integers(0, 256, (*self._size, 3), np.uint8)
        image = Image.fromarray(noise)
        try:
            self._image_affixes = prompt_affixes(processor, image, system)
            self._text_affixes = prompt_affixes(processor, None, system)
            self.prompt_ending = self.detokenize(self._text_affixes[1], keep_special=True)
            self._image_token = model.config.image_token_id
            with torch.no_grad():
                if self._matches_library(image, library_inputs(processor, image, _PROBE, system)):
                    return
            cause = "it treats an image as more than embeddings among the words"
        except (AttributeError, TypeError, ValueError, RuntimeError, IndexError) as error:
            cause = f"{type(error).__name__}: {error}"
        raise InputError(f"model.backbone: cannot run a {type(model).__name__} exactly ({cause})")

    def _matches_library(self, image: Image.Image, inputs: Mapping[str, Tensor]) -> bool:
        """Whether our logits for the first token are those that the library gets from `inputs`.

        On the way, this learns which inputs describe the image, and which modules encode it.
        """
        text_shape = inputs["input_ids"].shape
        self._pixel_names = [name for name, value in inputs.items() if value.shape != text_shape]
        called: list[nn.Module] = []
        with register_module_forward_pre_hook(lambda module, _: called.append(module)):
            features = self.encode_images(**self.preprocess(image))
        self._vision_modules = _outermost(called)
        theirs = self._library_logits(inputs)
        encoded = self.encode(features, np.zeros(1, int), [self.tokenize(_PROBE)])
        ours = self.start_decoding(encoded).first_logits()
        return torch.allclose(ours, theirs, _PROBE_TOLERANCE, _PROBE_TOLERANCE)

    @abstractmethod
    def _library_logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Return the logits [1, vocabulary] of the first token, as transformers computes them."""

    def tokenize(self, text: str) -> list[int]:
        tokens = self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        return [token for token in tokens if token != self._image_token]

    def tokenize_output(self, text: str) -> list[int]:
        return self.tokenize(self._reply_prefix + text)

    def detokenize(self, tokens: Tokens, keep_special: bool = False) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=not keep_special)

    def preprocess(self, image: Image.Image) -> Pixels:
        # At one size, every image takes the same number of tokens.
        square = image.resize(self._size, Image.Resampling.BICUBIC)
        inputs = library_inputs(self._image_processor, square, _PROBE)
        return {name: inputs[name] for name in self._pixel_names}

    def encode_images(self, **pixels: Tensor) -> Tensor:
        features = self.model.get_image_features(**pixels, return_dict=True).pooler_output
        features = features if torch.is_tensor(features) else torch.cat(list(features))
        regions = sum(affix.count(self._image_token) for affix in self._image_affixes)
        return features.reshape(-1, regions, features.shape[-1])

    def _embed(
        self, features: Tensor | None, image_of: np.ndarray, prompts: Sequence[Tokens], side: str
    ) -> tuple[Tensor, Tensor]:
        """Return embeddings [prompts, length, channels], padded on `side`, and their mask.

        The vision features take the place of the image's placeholder tokens.
        """
        prefix, suffix = self._text_affixes if features is None else self._image_affixes
        tokens, mask = self._pad([[*prefix, *prompt, *suffix] for prompt in prompts], side)
        is_image = tokens == self._image_token
        embeddings = self.embed_prompt(self.as_tensor(tokens.masked_fill(is_image, 0)))
        if features is not None:
            regions = features[self.as_tensor(image_of)].to(embeddings.dtype)
            embeddings = embeddings.index_put(self._index(is_image), regions.flatten(0, 1))
        return embeddings, self.as_tensor(mask)

    def _pad(self, sequences: Sequence[Tokens], side: str = "right") -> tuple[Tensor, Tensor]:
        """Return the tokens as [sequences, length], and a mask that is 0 for the padding.

        Both are on the CPU.
        """
        rows = [torch.tensor(sequence, dtype=torch.long) for sequence in sequences]
        tokens = pad_sequence(rows, True, self.end_tokens[0], side)
        return tokens, pad_sequence([torch.ones_like(row) for row in rows], True, 0, side)

    def _index(self, mask: Tensor) -> tuple[Tensor, ...]:
        """Turn a mask on the CPU into indices on the device. Indexing by a mask would wait."""
        return tuple(self.as_tensor(axis.contiguous()) for axis in mask.nonzero(as_tuple=True))

    def vision_modules(self) -> Sequence[nn.Module]:
        return self._vision_modules

    def blocks(self) -> Sequence[nn.Module]:
        return _outermost([m for m in self.modules() if isinstance(m, GradientCheckpointingLayer)])

    def word_embeddings(self) -> nn.Embedding:
        return self.model.get_input_embeddings()


def _outermost(modules: Sequence[nn.Module]) -> list[nn.Module]:
    """Return those of `modules` that are not inside another of them, each once."""
    inner = {child for module in modules for child in module.modules() if child is not module}
    return [module for module in dict.fromkeys(modules) if module not in inner]
