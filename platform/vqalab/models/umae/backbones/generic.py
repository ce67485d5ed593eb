"""Any of transformers' image-text-to-text models, through the library's own forward pass.

Image features are computed apart and put in as embeddings. Loading checks that this gives what
the model computes from pixels, and refuses a model for which it does not.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_layers import GradientCheckpointingLayer

from vqalab.errors import InputError
from vqalab.models.umae.backbones.base import Tokens, Vlm
from vqalab.models.umae.backbones.layout import Frame, processed, reply_frame

_PROBE = "What is this?"
_PROBE_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Read:
    states: Tensor
    """[prompts, length, channels]: the encoder's output, or a decoder's input."""
    present: Tensor
    positions: Tensor | None = None
    """[…, prompts, length]; some models give a token a position on several axes."""


class Generic(Vlm):
    def __init__(self, model: Any, processor: Any, image_size: int) -> None:
        super().__init__()
        self.model, self._processor, self._size = model, processor, (image_size, image_size)
        # Other threads prepare images, and a tokenizer keeps the options of its last call.
        self._for_images = deepcopy(processor)
        self._lead, closing = reply_frame(processor)
        own_ends = np.ravel(
            model.generation_config.eos_token_id or processor.tokenizer.eos_token_id
        )
        self.ends = tuple(dict.fromkeys([*closing, *own_ends.tolist()]))
        noise = np.random.default_rng(0).integers(0, 256, (*self._size, 3), np.uint8)
        image = Image.fromarray(noise)
        try:
            self._frames = {True: Frame.of(processor, image), False: Frame.of(processor, None)}
            self._image_token = model.config.image_token_id
            with torch.no_grad():
                ours, theirs = self._probe(image)
            same = torch.allclose(ours, theirs, _PROBE_TOLERANCE, _PROBE_TOLERANCE)
            cause = None if same else "it treats an image as more than embeddings among the words"
        except (AttributeError, TypeError, ValueError, RuntimeError, IndexError) as error:
            cause = f"{type(error).__name__}: {error}"
        if cause:
            raise InputError(
                f"model.backbone: cannot run a {type(model).__name__} exactly ({cause})"
            )

    def _probe(self, image: Image.Image) -> tuple[Tensor, Tensor]:
        """Our first logits and the library's. On the way, learn which modules see."""
        inputs = processed(self._processor, image, _PROBE)
        self._pixel_names = [
            name for name, value in inputs.items() if value.shape != inputs["input_ids"].shape
        ]
        called: list[nn.Module] = []
        with nn.modules.module.register_module_forward_pre_hook(lambda own, _: called.append(own)):
            sights = self.see(**self.pixels(image))
        self._vision = _outermost(called)
        theirs = self._own_logits(inputs)
        read = self.read(sights, np.zeros(1, int), [self.prompt_tokens(_PROBE)])
        return self.steps(read).first(), theirs

    @abstractmethod
    def _own_logits(self, inputs: Mapping[str, Tensor]) -> Tensor: ...

    def prompt_tokens(self, text: str) -> list[int]:
        tokenizer = self._processor.tokenizer
        tokens = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        return [token for token in tokens if token != self._image_token]

    def output_tokens(self, text: str) -> list[int]:
        return self.prompt_tokens(self._lead + text)

    def text(self, tokens: Tokens) -> str:
        return self._processor.tokenizer.decode(tokens, skip_special_tokens=True)

    def pixels(self, image: Image.Image) -> dict[str, Tensor]:
        # At one size, every image takes the same tokens.
        square = image.resize(self._size, Image.Resampling.BICUBIC)
        inputs = processed(self._for_images, square, _PROBE)
        return {name: inputs[name] for name in self._pixel_names}

    def see(self, **pixels: Tensor) -> Tensor:
        features = self.model.get_image_features(**pixels, return_dict=True).pooler_output
        features = features if torch.is_tensor(features) else torch.cat(list(features))
        frame = self._frames[True]
        regions = [*frame.head, *frame.tail].count(self._image_token)
        return features.reshape(-1, regions, features.shape[-1])

    def _embedded(
        self, sights: Tensor | None, image_of: np.ndarray, prompts: Sequence[Tokens], side: str
    ) -> tuple[Tensor, Tensor]:
        frame = self._frames[sights is not None]
        framed = [[*frame.head, *prompt, *frame.tail] for prompt in prompts]
        tokens, present = self._padded(framed, side)
        is_image = tokens == self._image_token
        words = self.embed_prompt(tokens.masked_fill(is_image, 0))
        if sights is not None:
            regions = sights[self.tensor(image_of)].to(words.dtype)
            words = words.masked_scatter(is_image[..., None], regions)
        return words, present

    def _padded(self, sequences: Sequence[Tokens], side: str = "right") -> tuple[Tensor, Tensor]:
        rows = [torch.tensor(own, dtype=torch.long) for own in sequences]
        tokens = pad_sequence(rows, True, self.ends[0], side)
        present = pad_sequence([torch.ones_like(row) for row in rows], True, 0, side)
        return self.tensor(tokens), self.tensor(present)

    def vision(self) -> Sequence[nn.Module]:
        return self._vision

    def blocks(self) -> Sequence[nn.Module]:
        layers = self.model.modules()
        return _outermost([own for own in layers if isinstance(own, GradientCheckpointingLayer)])

    def prompt_table(self) -> nn.Embedding:
        return self.model.get_input_embeddings()


def _outermost(modules: Sequence[nn.Module]) -> list[nn.Module]:
    inner = {part for module in modules for part in module.modules() if part is not module}
    return [module for module in dict.fromkeys(modules) if module not in inner]
