"""What UMAE needs of a pretrained model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from vqalab.decoding.decoder import Steps
from vqalab.devices.transfer import to_device

Tokens = Sequence[int]
"""Numbers in the model's vocabulary. −1, −2 and so on are the prompt tokens that we add."""


class Vlm(nn.Module, ABC):
    """Work is split by what it depends on, so that each piece can be shared.

    `see` runs once for an image, `read` once for a prompt, and only the rest for every output.
    """

    ends: tuple[int, ...]
    """The tokens that end an output; training teaches the first."""

    def __init__(self) -> None:
        super().__init__()
        self.prompt_embeddings: nn.Parameter | None = None

    @abstractmethod
    def prompt_tokens(self, text: str) -> list[int]:
        """Without the model's own opening and closing. Text that spells a special token is text."""

    def output_tokens(self, text: str) -> list[int]:
        return self.prompt_tokens(text)

    @abstractmethod
    def text(self, tokens: Tokens) -> str: ...

    @abstractmethod
    def pixels(self, image: Image.Image) -> dict[str, Tensor]:
        """The arguments of `see` for one image. Those of several are joined along axis 0."""

    @abstractmethod
    def see(self, **pixels: Tensor) -> Tensor:
        """[images, regions, channels]"""

    @abstractmethod
    def read(self, sights: Tensor | None, image_of: np.ndarray, prompts: Sequence[Tokens]) -> Any:
        """Take in `prompts`, each with its row of `sights` or with no image at all."""

    @abstractmethod
    def follow(self, read: Any, prompt_of: np.ndarray, outputs: Sequence[Tokens]) -> Tensor:
        """Logits [all their tokens, vocabulary] that predict each token of `outputs`."""

    @abstractmethod
    def steps(self, read: Any) -> Steps: ...

    @abstractmethod
    def vision(self) -> Sequence[nn.Module]:
        """The modules that `see` runs."""

    @abstractmethod
    def blocks(self) -> Sequence[nn.Module]:
        """The repeated layers: the units of gradient checkpointing, FSDP and LoRA."""

    @abstractmethod
    def prompt_table(self) -> nn.Embedding:
        """The embeddings of the prompt's words."""

    @property
    def device(self) -> torch.device:
        return self.prompt_table().weight.device

    def tensor(self, values: Any) -> Tensor:
        return to_device(values, self.device)

    def joined(self, sequences: Sequence[Tokens]) -> Tensor:
        return self.tensor(np.fromiter(chain.from_iterable(sequences), np.int64))

    def add_prompt_tokens(self, count: int) -> None:
        """Each starts as a random mixture of the model's words, so it has their scale."""
        table = self.prompt_table().weight.detach().float()
        generator = torch.Generator().manual_seed(0)
        # Row by row, so that a token does not depend on how many there are.
        picks = [torch.randint(len(table), (4,), generator=generator) for _ in range(count)]
        self.prompt_embeddings = nn.Parameter(torch.stack([table[own].mean(0) for own in picks]))

    def embed_prompt(self, tokens: Tensor) -> Tensor:
        table = self.prompt_table()
        words = table(tokens.clamp(min=0))
        if self.prompt_embeddings is None:
            return words
        added = self.prompt_embeddings[(-1 - tokens).clamp(min=0)]
        return torch.where(tokens[..., None] < 0, added * getattr(table, "embed_scale", 1), words)

    def set_dropout(self, rate: float) -> None:
        for module in self.modules():
            if isinstance(module, nn.Dropout):
                module.p = rate
            for name in ("dropout", "attention_dropout"):
                if isinstance(getattr(module, name, None), float):
                    setattr(module, name, rate)

    def train(self, mode: bool = True) -> "Vlm":
        """Batch statistics would make a step depend on how its batch is divided."""
        super().train(mode)
        for part in self.vision():
            is_frozen = not any(weight.requires_grad for weight in part.parameters())
            for module in part.modules():
                if is_frozen or isinstance(module, nn.BatchNorm2d):
                    module.training = False
        return self


def square_pixels(
    image: Image.Image, side: int, mean: Sequence[float], deviation: Sequence[float]
) -> dict[str, Tensor]:
    resized = np.array(image.resize((side, side), Image.Resampling.BICUBIC), np.float32) / 255
    values = (torch.from_numpy(resized) - torch.tensor(mean)) / torch.tensor(deviation)
    return {"pixel_values": values.permute(2, 0, 1)[None]}
