"""A transformers encoder-decoder, such as Florence-2."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from vqalab.decoding.decoder import Steps
from vqalab.models.umae.backbones.base import Tokens
from vqalab.models.umae.backbones.generic import Generic, Read


class EncoderDecoder(Generic):
    @property
    def opening(self) -> list[int]:
        """The decoder's given inputs. BART's descendants have two."""
        config = self.model.generation_config
        start = config.decoder_start_token_id
        start = config.bos_token_id if start is None else start
        return [start, *[config.forced_bos_token_id] * (config.forced_bos_token_id is not None)]

    def _own_logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return self.model(**inputs, decoder_input_ids=torch.tensor([self.opening])).logits[:, -1]

    def read(self, sights: Tensor | None, image_of: np.ndarray, prompts: Sequence[Tokens]) -> Read:
        words, present = self._embedded(sights, image_of, prompts, "right")
        return Read(
            self.model.get_encoder()(inputs_embeds=words, attention_mask=present)[0], present
        )

    def decoded(self, read: Read, rows: Tensor, tokens: Tensor, **options: Any) -> Any:
        states = transformers.modeling_outputs.BaseModelOutput(read.states[rows])
        mask = read.present[rows]
        return self.model(
            encoder_outputs=states, attention_mask=mask, decoder_input_ids=tokens, **options
        )

    def follow(self, read: Read, prompt_of: np.ndarray, outputs: Sequence[Tokens]) -> Tensor:
        tokens, real = self._padded([[*self.opening, *output[:-1]] for output in outputs])
        logits = self.decoded(read, self.tensor(prompt_of), tokens, use_cache=False).logits
        given = len(self.opening) - 1
        return logits[:, given:][real[:, given:].bool()]

    def steps(self, read: Read) -> Steps:
        return _EncoderDecoderSteps(self, read)


class _EncoderDecoderSteps:
    def __init__(self, backbone: EncoderDecoder, read: Read) -> None:
        self._backbone, self._read = backbone, read
        self._rows = backbone.tensor(np.arange(len(read.states)))
        self._cache: Any = None

    def first(self) -> Tensor:
        return self._step(self._backbone.tensor([self._backbone.opening] * len(self._rows)))

    def next(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        rows = self._backbone.tensor(parents)
        if not np.array_equal(parents, np.arange(len(self._rows))):
            self._cache.reorder_cache(rows)
        self._rows = self._rows[rows]
        return self._step(self._backbone.tensor(tokens)[:, None])

    def _step(self, tokens: Tensor) -> Tensor:
        options = {"cache": self._cache, "use_cache": True}
        output = self._backbone.decoded(self._read, self._rows, tokens, **options)
        self._cache = output.cache
        return output.logits[:, -1]
