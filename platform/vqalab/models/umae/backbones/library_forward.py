"""A decoder-only model whose image is more than embeddings among the words.

Qwen3-VL adds features to several layers, and Gemma 3 and PaliGemma let some tokens look ahead. Such
a model is given tokens and its vision model's outputs, and each step's inputs come from the same
methods that transformers' `generate` calls. On a GPU, its forward pass waits now and then.
"""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vqalab.decoding.decoder import IncrementalDecoder
from vqalab.models.umae.backbones.base import Pixels, Tokens
from vqalab.models.umae.backbones.features import Features, RaggedFeatures, join_padded
from vqalab.models.umae.backbones.generic import GenericBackbone, flat_regions
from vqalab.models.umae.backbones.positions import PromptPositions, continued
from vqalab.models.umae.backbones.processing import PROBE, Layout, Processing

_POSITIONS = "position_ids"


class _Prompts(NamedTuple):
    """The library's inputs for some prompts, padded on the left, and each one's image."""

    tokens: Tensor
    by_token: dict[str, Tensor]
    """These are the mask, the positions and any types of token."""
    layouts: Sequence[Layout]
    features: RaggedFeatures | None


class LibraryForward(GenericBackbone):
    """Runs the library's whole forward pass, on features that were computed beforehand."""

    def __init__(self, model: Any, processing: Processing, probe: Image.Image) -> None:
        super().__init__(model, processing, probe)
        self._positions, self._plain_word = PromptPositions(model), self.tokenize(PROBE)[0]

    def encode_images(self, **pixels: Tensor) -> Tensor:
        """Return [regions, channels]. The features for deeper layers follow along the channels."""
        output = self._run_vision(pixels)
        layers = [output.pooler_output, *(output.get("deepstack_features") or ())]
        regions = [flat_regions(layer) for layer in layers]
        self._output_class, self._widths = type(output), [layer.shape[1] for layer in regions]
        self._ranks = [layer.dim() if isinstance(layer, Tensor) else None for layer in layers]
        return torch.cat(regions, 1)

    def _image_arguments(self, features: RaggedFeatures, layouts: Sequence[Layout]) -> Any:
        """Return the features in the form in which the vision model gave them."""
        first, *deeper = (
            [layer] if rank is None else layer[(None,) * (rank - 2)]
            for layer, rank in zip(features.values.split(self._widths, 1), self._ranks, strict=True)
        )
        output = {"pooler_output": first} | ({"deepstack_features": deeper} if deeper else {})
        return {"mm_encoder_outputs": {"image": self._output_class(**output)}}

    def encode(
        self, features: Features | None, image_of: np.ndarray, prompts: Sequence[Tokens]
    ) -> _Prompts:
        layouts, by_prompt = self._lay_out(features, image_of)
        inputs = self._prompt_inputs(layouts, prompts, "left")
        inputs[_POSITIONS] = self._positions.of(layouts, prompts)
        inputs = {name: self.as_tensor(values) for name, values in inputs.items()}
        return _Prompts(inputs.pop("input_ids"), inputs, layouts, by_prompt)

    def teacher_force(
        self, encoded: _Prompts, prompt_of: np.ndarray, outputs: Sequence[Tokens]
    ) -> Tensor:
        tokens, mask = self._pad(outputs)
        rows, added = self.as_tensor(prompt_of), tokens.shape[1] - 1
        by_token = _select(encoded.by_token, rows)
        # Every token of a reply has the type that the library gives to the first.
        following = self.model._update_model_kwargs_for_generation({}, dict(by_token), False)
        for name in by_token.keys() - {_POSITIONS}:
            types = following[name][:, -1:].repeat_interleave(added, 1)
            by_token[name] = torch.cat([by_token[name], types], 1)
        by_token[_POSITIONS] = continued(by_token[_POSITIONS], added)
        whole = _Prompts(
            torch.cat([encoded.tokens[rows], self.as_tensor(tokens[:, :-1])], 1),
            by_token,
            [encoded.layouts[row] for row in prompt_of],
            encoded.features and encoded.features[prompt_of.tolist()],
        )
        logits = self.prefill(whole, use_cache=False, logits_to_keep=added + 1).logits
        return logits[self._index(mask)]

    def start_decoding(self, encoded: _Prompts) -> IncrementalDecoder:
        return _CachedDecoder(self, encoded)

    def prefill(self, prompts: _Prompts, **options: Any) -> Any:
        """Run the model on whole sequences with their images, and return its output."""
        tokens, thread = prompts.tokens, threading.get_ident()
        if prompts.features:
            options |= self._image_arguments(prompts.features, prompts.layouts)
        known = tokens.masked_fill(tokens < 0, self._plain_word)
        inputs = self.model.prepare_inputs_for_generation(
            known, is_first_iteration=True, **prompts.by_token, **options
        )

        def embed_added_tokens(_: Any, __: Any, words: Tensor) -> Tensor | None:
            # A server's other threads may be running the same network.
            is_ours = threading.get_ident() == thread and words.shape[:-1] == tokens.shape
            return self.with_added_tokens(tokens, words) if is_ours else None

        with self.word_embeddings().register_forward_hook(embed_added_tokens):
            return self.model(**inputs)


class LibraryForwardOnPixels(LibraryForward):
    """For a model that cannot be given features, such as Llama 3.2. Pixels stand in for them."""

    def _pixels_and_regions(self, image: Image.Image) -> tuple[Pixels, int]:
        inputs, _ = self.processing.pixels(image)
        pixels = torch.cat([v.flatten() for v in inputs.values() if v.is_floating_point()])
        return {"pixels": pixels[:, None]}, len(pixels)

    def encode_images(self, **pixels: Tensor) -> Tensor:
        return pixels["pixels"]

    def _image_arguments(self, features: RaggedFeatures, layouts: Sequence[Layout]) -> Any:
        images = []
        for values, layout in zip(features.values.split(features.regions), layouts, strict=True):
            shapes = layout.pixel_shapes
            parts = values.float().split([shape.numel() for shape in shapes.values()])
            pixels = {
                name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)
            }
            images.append(pixels | layout.image_inputs)
        return {k: self.as_tensor(join_padded([image[k] for image in images])) for k in images[0]}

    def vision_modules(self) -> Sequence[torch.nn.Module]:
        encoder = self.model.get_encoder(modality="image")
        return [] if encoder in (self.model, self.model.base_model) else [encoder]


class _CachedDecoder:
    """Decodes with the library's own cache of keys and values, as `generate` does."""

    def __init__(self, backbone: LibraryForward, prompts: _Prompts) -> None:
        self._backbone, self._prompts = backbone, prompts
        self._by_token = prompts.by_token
        self._cache: Any = None

    def first_logits(self) -> Tensor:
        return self._keep(self._backbone.prefill(self._prompts, use_cache=True, logits_to_keep=1))

    def next_logits(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        backbone, model = self._backbone, self._backbone.model
        if not np.array_equal(parents, np.arange(len(self._by_token["attention_mask"]))):
            rows = backbone.as_tensor(parents)
            self._cache.reorder_cache(rows)
            self._by_token = _select(self._by_token, rows)
        options = {"next_sequence_length": 1, "cache": self._cache, "use_cache": True}
        inputs = model.prepare_inputs_for_generation(
            backbone.as_tensor(tokens)[:, None], **options, **self._by_token
        )
        return self._keep(model(**inputs))

    def _keep(self, output: Any) -> Tensor:
        """Keep a step's cache, make room for one more token, and return the step's logits."""
        update = self._backbone.model._update_model_kwargs_for_generation
        self._by_token, self._cache = update({}, dict(self._by_token), False), output.cache
        return output.logits[:, -1]


def _select(by_token: Mapping[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
    return {k: v.index_select(-2 if k == _POSITIONS else 0, rows) for k, v in by_token.items()}
