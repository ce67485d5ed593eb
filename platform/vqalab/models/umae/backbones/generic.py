"""What all the ways of running one of transformers' image-text-to-text models have in common."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_layers import GradientCheckpointingLayer

from vqalab.models.umae.backbones.base import Pixels, Tokens, Vlm
from vqalab.models.umae.backbones.features import Features, RaggedFeatures, join_padded
from vqalab.models.umae.backbones.processing import Layout, Processing

_EXTENT = "extent"
"""This entry of an image's `Pixels` holds its width, its height and its number of regions."""


class GenericBackbone(Vlm):
    """A model of transformers, whose vision features are computed apart from its prompts."""

    def __init__(self, model: Any, processing: Processing, probe: Image.Image) -> None:
        """Take over the model, and learn from the image `probe` which of its modules see."""
        super().__init__()
        self.model, self.processing, self._tokenizer = model, processing, processing.tokenizer
        eos = np.ravel(model.generation_config.eos_token_id or self._tokenizer.eos_token_id)
        self.end_tokens = tuple(dict.fromkeys([*processing.closing_tokens, *eos.tolist()]))
        blind = processing.layout(None)
        ending = blind.by_token["input_ids"][blind.end :].tolist()
        self.prompt_ending = self.detokenize(ending, keep_special=True)
        called: list[nn.Module] = []
        with register_module_forward_pre_hook(lambda module, _: called.append(module)):
            self.probe_features = self.compute_features([self.preprocess(probe)])
        self._vision_modules = _outermost(called)

    def tokenize(self, text: str) -> list[int]:
        return self.processing.tokenize_prompt(text)

    def tokenize_output(self, text: str) -> list[int]:
        return self.processing.tokenize_reply(text)

    def detokenize(self, tokens: Tokens, keep_special: bool = False) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=not keep_special)

    def preprocess(self, image: Image.Image) -> Pixels:
        pixels, regions = self._pixels_and_regions(image)
        return pixels | {_EXTENT: torch.tensor([*image.size, regions])}

    def _pixels_and_regions(self, image: Image.Image) -> tuple[Pixels, int]:
        return self.processing.pixels(image)

    def compute_features(self, images: Sequence[Pixels]) -> Features:
        names = images[0].keys() - {_EXTENT}
        batch = {name: join_padded([pixels[name] for pixels in images]) for name in names}
        values = self.encode_images(**{name: self.as_tensor(batch[name]) for name in names})
        return self._by_image(values, images)

    def _by_image(self, values: Tensor, images: Sequence[Pixels]) -> Features:
        """Divide the regions [regions, channels] of these images among them."""
        widths, heights, regions = torch.stack([pixels[_EXTENT] for pixels in images]).T.tolist()
        if len(values) != sum(regions):
            raise ValueError(f"it has {len(values)} features for {sum(regions)} image tokens")
        if self.processing.image_size:
            return values.unflatten(0, (len(images), -1))
        return RaggedFeatures(values, regions, list(zip(widths, heights, strict=True)))

    def encode_images(self, **pixels: Tensor) -> Tensor:
        """Return the regions of all the images end to end, as [regions, channels]."""
        return flat_regions(self._run_vision(pixels).pooler_output)

    def _run_vision(self, pixels: Mapping[str, Tensor]) -> Any:
        model = self.model.base_model
        encode = (model if hasattr(model, "get_image_features") else self.model).get_image_features
        names = inspect.signature(encode).parameters.keys() & pixels.keys()
        return encode(**{name: pixels[name] for name in names}, return_dict=True)

    def _lay_out(
        self, features: Features | None, image_of: np.ndarray
    ) -> tuple[list[Layout], RaggedFeatures | None]:
        """Return each prompt's layout, and the features with an image for each prompt."""
        if features is None:
            return [self.processing.layout(None)] * len(image_of), None
        if isinstance(features, Tensor):
            (count, regions, _), side = features.shape, self.processing.image_size or 0
            values, sizes = features.flatten(0, 1), [(side, side)] * count
            features = RaggedFeatures(values, [regions] * count, sizes)
        features = features[image_of.tolist()]
        return [self.processing.layout(size) for size in features.sizes], features

    def _prompt_inputs(
        self, layouts: Sequence[Layout], prompts: Sequence[Tokens], side: str
    ) -> dict[str, Tensor]:
        """Return `input_ids`, `attention_mask` and the like on the CPU, padded on `side`."""
        rows = [layout.around(prompt) for layout, prompt in zip(layouts, prompts, strict=True)]
        inputs = {
            name: pad_sequence([row[name] for row in rows], True, 0, side) for name in rows[0]
        }
        inputs["input_ids"].masked_fill_(inputs["attention_mask"] == 0, self.end_tokens[0])
        return inputs

    def _embed(self, tokens: Tensor, features: RaggedFeatures | None) -> Tensor:
        """Embed tokens from the CPU, with the features in place of the images' placeholders."""
        is_image = torch.as_tensor(tokens == self.processing.image_token)
        embeddings = self.embed_prompt(self.as_tensor(tokens.masked_fill(is_image, 0)))
        if features is None:
            return embeddings
        return embeddings.index_put(self._index(is_image), features.values.to(embeddings.dtype))

    def _pad(self, sequences: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        """Return the tokens as [sequences, length], and a mask that is 0 for the padding.

        Both are on the CPU, and padded on the right.
        """
        rows = [torch.tensor(sequence, dtype=torch.long) for sequence in sequences]
        tokens = pad_sequence(rows, True, self.end_tokens[0])
        return tokens, pad_sequence([torch.ones_like(row) for row in rows], True, 0)

    def _index(self, mask: Tensor) -> tuple[Tensor, ...]:
        """Turn a mask on the CPU into indices on the device. Indexing by a mask would wait."""
        return tuple(self.as_tensor(axis.contiguous()) for axis in mask.nonzero(as_tuple=True))

    def vision_modules(self) -> Sequence[nn.Module]:
        return self._vision_modules

    def vision_weights(self) -> list[nn.Parameter]:
        # A weight such as LLaVA's `image_newline` lies beside the vision modules, not in one.
        return [*super().vision_weights(), *self.model.base_model.parameters(recurse=False)]

    def blocks(self) -> Sequence[nn.Module]:
        return transformer_blocks(self)

    def word_embeddings(self) -> nn.Embedding:
        return self.model.get_input_embeddings()


def transformer_blocks(model: nn.Module) -> list[nn.Module]:
    """Return the repeated layers of a model of transformers."""
    return _outermost([m for m in model.modules() if isinstance(m, GradientCheckpointingLayer)])


def reads_tokens_in_each_layer(model: Any) -> bool:
    """Whether each layer has embeddings of its own for the tokens, as in Gemma 3n."""
    return bool(getattr(model.config.get_text_config(), "hidden_size_per_layer_input", 0))


def flat_regions(features: Tensor | Sequence[Tensor]) -> Tensor:
    """Turn the library's features, a tensor or one for each image, into [regions, channels]."""
    if isinstance(features, Tensor):
        return features.flatten(0, -2)
    return torch.cat([regions.flatten(0, -2) for regions in features])


def _outermost(modules: Sequence[nn.Module]) -> list[nn.Module]:
    """Return those of `modules` that are not inside another of them, each once."""
    inner = {child for module in modules for child in module.modules() if child is not module}
    return [module for module in dict.fromkeys(modules) if module not in inner]
