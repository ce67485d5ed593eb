"""The interface that UMAE needs of a pretrained vision-language model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from vqalab.decoding.decoder import IncrementalDecoder
from vqalab.devices.transfer import to_device
from vqalab.models.umae.backbones.features import Features

Tokens = Sequence[int]
"""Ids in the model's vocabulary. −1, −2 and so on are the task and dataset tokens that we add."""

Pixels = dict[str, Tensor]
"""What a backbone makes of one image before it runs its vision model."""


class Vlm(nn.Module, ABC):
    """A vision-language model, with its work split up so that each piece can be shared.

    `encode_images` runs once for an image, and `encode` once for a prompt. Only `teacher_force`
    and the decoder from `start_decoding` run for every output.
    """

    end_tokens: tuple[int, ...]
    """Any of these ends an output. Training teaches the first."""
    prompt_ending: str = ""
    """The text, with its special tokens, that a template puts after the user's words."""

    def __init__(self) -> None:
        super().__init__()
        self.prompt_embeddings: nn.Parameter | None = None

    @abstractmethod
    def tokenize(self, text: str) -> list[int]:
        """Tokenize without adding special tokens. Text that spells one stays plain text."""

    def tokenize_output(self, text: str) -> list[int]:
        """Tokenize a text as the model would write it in a reply."""
        return self.tokenize(text)

    @abstractmethod
    def detokenize(self, tokens: Tokens, keep_special: bool = False) -> str:
        """Return the text of some tokens. Special tokens are left out, unless `keep_special`."""

    @abstractmethod
    def preprocess(self, image: Image.Image) -> Pixels:
        """Return one image's pixels. Several threads may call this at once."""

    def compute_features(self, images: Sequence[Pixels]) -> Features:
        """Run the vision model on preprocessed images, as one batch."""
        batch = {name: torch.cat([pixels[name] for pixels in images]) for name in images[0]}
        return self.encode_images(**{name: self.as_tensor(batch[name]) for name in batch})

    @abstractmethod
    def encode_images(self, **pixels: Tensor) -> Tensor:
        """Run the vision model on a batch of pixels, and return its features."""

    @abstractmethod
    def encode(self, features: Any, image_of: np.ndarray, prompts: Sequence[Tokens]) -> Any:
        """Encode each `prompts[i]` with the vision features `features[image_of[i]]`.

        These come from `compute_features`. With None, the prompts have no image. Only this
        backbone can use the result.
        """

    @abstractmethod
    def teacher_force(
        self, encoded: Any, prompt_of: np.ndarray, outputs: Sequence[Tokens]
    ) -> Tensor:
        """Return the logits [tokens, vocabulary] that predict each token of each of `outputs`.

        `outputs[i]` is a reply to the encoded prompt `prompt_of[i]`.
        """

    @abstractmethod
    def start_decoding(self, encoded: Any) -> IncrementalDecoder:
        """Return a decoder that writes replies to the encoded prompts."""

    @abstractmethod
    def vision_modules(self) -> Sequence[nn.Module]:
        """Return the modules that `encode_images` runs."""

    def vision_weights(self) -> list[nn.Parameter]:
        """Return the weights on which the vision features depend."""
        return [weight for module in self.vision_modules() for weight in module.parameters()]

    @abstractmethod
    def blocks(self) -> Sequence[nn.Module]:
        """Return the repeated layers, on which gradient checkpointing, FSDP and LoRA work."""

    @abstractmethod
    def word_embeddings(self) -> nn.Embedding:
        """Return the embeddings of a prompt's tokens."""

    @property
    def device(self) -> torch.device:
        return self.word_embeddings().weight.device

    def as_tensor(self, values: Any) -> Tensor:
        """Return `values` as a tensor on the model's device."""
        return to_device(values, self.device)

    def pack(self, sequences: Sequence[Tokens]) -> Tensor:
        """Return all the tokens end to end, as one flat tensor on the model's device."""
        return self.as_tensor(np.fromiter(chain.from_iterable(sequences), np.int64))

    def add_prompt_tokens(self, count: int) -> None:
        """Add trainable tokens. Each starts as a mean of random words, so it has their scale."""
        table = self.word_embeddings().weight.detach().float()
        generator = torch.Generator().manual_seed(0)
        # They are drawn one by one, so that a token does not depend on how many there are.
        picks = [torch.randint(len(table), (4,), generator=generator) for _ in range(count)]
        self.prompt_embeddings = nn.Parameter(torch.stack([table[ids].mean(0) for ids in picks]))

    def embed_prompt(self, tokens: Tensor) -> Tensor:
        """Embed tokens, among which the negative ones are those of `add_prompt_tokens`."""
        return self.with_added_tokens(tokens, self.word_embeddings()(tokens.clamp(min=0)))

    def with_added_tokens(self, tokens: Tensor, words: Tensor) -> Tensor:
        """Return the embeddings `words`, with those of the negative tokens replaced by ours."""
        table = self.word_embeddings()
        if self.prompt_embeddings is None:
            return words
        added = self.prompt_embeddings[(-1 - tokens).clamp(min=0)]
        return torch.where(tokens[..., None] < 0, added * getattr(table, "embed_scale", 1), words)

    def set_dropout(self, rate: float) -> None:
        """Replace all dropout rates, including those that transformers keeps as plain numbers."""
        for module in self.modules():
            if isinstance(module, nn.Dropout):
                module.p = rate
            for name in ("dropout", "attention_dropout"):
                if isinstance(getattr(module, name, None), float):
                    setattr(module, name, rate)

    def train(self, mode: bool = True) -> "Vlm":
        """Set the mode, but leave a frozen vision model and its batch norms in evaluation mode.

        Batch statistics would make a step depend on how its batch is divided among workers.
        """
        super().train(mode)
        for vision in self.vision_modules():
            is_frozen = not any(weight.requires_grad for weight in vision.parameters())
            for module in vision.modules():
                if is_frozen or isinstance(module, nn.BatchNorm2d):
                    module.training = False
        return self


def square_pixels(
    image: Image.Image, side: int, mean: Sequence[float], std: Sequence[float]
) -> Pixels:
    """Resize an image to a square and normalise it, which gives [1, 3, side, side]."""
    resized = np.array(image.resize((side, side), Image.Resampling.BICUBIC), np.float32) / 255
    values = (torch.from_numpy(resized) - torch.tensor(mean)) / torch.tensor(std)
    return {"pixel_values": values.permute(2, 0, 1)[None]}
