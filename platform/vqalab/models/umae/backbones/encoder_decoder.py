"""An encoder-decoder of transformers, such as Florence-2."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from vqalab.decoding.decoder import IncrementalDecoder
from vqalab.models.umae.backbones.base import Tokens
from vqalab.models.umae.backbones.features import Features
from vqalab.models.umae.backbones.generic import GenericBackbone


class _EncoderOutput(NamedTuple):
    states: Tensor
    """Its shape is [prompts, length, channels]."""
    mask: Tensor

    def select(self, rows: Tensor) -> dict[str, Any]:
        """Return the model's arguments for outputs that reply to these prompts."""
        states = BaseModelOutput(self.states[rows])
        return {"encoder_outputs": states, "attention_mask": self.mask[rows]}


def start_tokens(model: Any) -> list[int]:
    """Return the tokens that the decoder is given first. BART's descendants have two."""
    config = model.generation_config
    start, forced = config.decoder_start_token_id, config.forced_bos_token_id
    start = config.bos_token_id if start is None else start
    return [start] if forced is None else [start, forced]


class EncoderDecoder(GenericBackbone):
    """An encoder that takes the image among the prompt's words, and a decoder on its output."""

    @property
    def start_tokens(self) -> list[int]:
        return start_tokens(self.model)

    def encode(
        self, features: Features | None, image_of: np.ndarray, prompts: Sequence[Tokens]
    ) -> _EncoderOutput:
        layouts, by_prompt = self._lay_out(features, image_of)
        inputs = self._prompt_inputs(layouts, prompts, "right")
        embeddings = self._embed(inputs["input_ids"], by_prompt)
        mask = self.as_tensor(inputs["attention_mask"])
        states = self.model.get_encoder()(inputs_embeds=embeddings, attention_mask=mask)[0]
        return _EncoderOutput(states, mask)

    def teacher_force(
        self, encoded: _EncoderOutput, prompt_of: np.ndarray, outputs: Sequence[Tokens]
    ) -> Tensor:
        tokens, mask = self._pad([[*self.start_tokens, *output[:-1]] for output in outputs])
        prompts, tokens = encoded.select(self.as_tensor(prompt_of)), self.as_tensor(tokens)
        logits = self.model(**prompts, decoder_input_ids=tokens, use_cache=False).logits
        first = len(self.start_tokens) - 1  # The last start token predicts the first output token.
        return logits[:, first:][self._index(mask[:, first:])]

    def start_decoding(self, encoded: _EncoderOutput) -> IncrementalDecoder:
        return _CachedDecoder(self, encoded)


class _CachedDecoder:
    """Decodes with the library's own cache of keys and values."""

    def __init__(self, backbone: EncoderDecoder, encoded: _EncoderOutput) -> None:
        self._backbone, self._encoded = backbone, encoded
        self._prompt_of = backbone.as_tensor(np.arange(len(encoded.states)))
        self._cache: Any = None

    def first_logits(self) -> Tensor:
        return self._step([self._backbone.start_tokens] * len(self._prompt_of))

    def next_logits(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        rows = self._backbone.as_tensor(parents)
        if not np.array_equal(parents, np.arange(len(self._prompt_of))):
            self._cache.reorder_cache(rows)
        self._prompt_of = self._prompt_of[rows]
        return self._step(tokens[:, None])

    def _step(self, tokens: Sequence[Tokens] | np.ndarray) -> Tensor:
        prompts, ids = self._encoded.select(self._prompt_of), self._backbone.as_tensor(tokens)
        output = self._backbone.model(
            **prompts, decoder_input_ids=ids, cache=self._cache, use_cache=True
        )
        self._cache = output.cache
        return output.logits[:, -1]
