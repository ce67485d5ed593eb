"""What a transformers processor makes of an image and a prompt. None of it needs the weights."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from os.path import commonprefix
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor

from vqalab.errors import InputError, first_line
from vqalab.models.umae.backbones.chat_template import library_inputs, reply_affixes
from vqalab.models.umae.backbones.features import Size

PROBE = "What is this?"
"""The library's inputs for this prompt show where the tokens of any other prompt belong."""
_PROBE_SIZE = (64, 56)
_TILING = "do_image_splitting"
_LAYOUTS_KEPT = 2048
# Larger inputs, such as a mask of pixels, are for the vision model alone.
_LARGEST_KEPT_INPUT = 4096


@dataclass(frozen=True, eq=False)
class Layout:
    """The library's inputs for `PROBE` with an image of some size, or with none."""

    by_token: dict[str, Tensor]
    """Each of these is [tokens, …], as `input_ids` and `token_type_ids` are."""
    start: int
    end: int
    """The prompt's own tokens lie between these two."""
    image_inputs: dict[str, Tensor]
    """These follow from the image's size, as its grid of patches does."""
    pixel_shapes: dict[str, torch.Size]
    """These are the shapes of the inputs that hold the pixels."""

    def around(self, prompt: Sequence[int]) -> dict[str, Tensor]:
        """Return `by_token` with another prompt's tokens in place of the probe's."""
        inputs = {}
        for name, values in self.by_token.items():
            if name == "input_ids":
                middle = torch.tensor(prompt, dtype=torch.long)
            else:
                middle = values[self.start].expand(len(prompt), *values.shape[1:])
            inputs[name] = torch.cat([values[: self.start], middle, values[self.end :]])
        return inputs


class Processing:
    """Turns images and prompts into a model's inputs, as its processor would.

    Args:
        folder: The model's folder.
        image_size: The side of the square to which images are resized first. With None, the
            processor gets each image as it is.
        options: The settings to change on the image processor.
        system: The system message that opens every prompt, if any.

    Raises:
        ValueError: The processor does not keep a prompt apart from its image.
    """

    def __init__(
        self, folder: Path, image_size: int | None, options: Mapping[str, Any], system: str | None
    ) -> None:
        processor = load_processor(folder, image_size, options)
        self.tokenizer, self.image_size, self._system = processor.tokenizer, image_size, system
        # Other threads preprocess images, and a tokenizer keeps the options of its last call.
        self._processor = deepcopy(processor)
        self._reply_prefix, self.closing_tokens = reply_affixes(processor)
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        self.image_token: int | None = getattr(config, "image_token_id", None)
        self.layout = lru_cache(_LAYOUTS_KEPT)(self._layout)
        """This gives the `Layout` for an image's size, or for None."""
        with self.probing() as image:
            inputs, longer = self.inputs(image), self.inputs(image, f"{PROBE} Why not?")
        self.token_names = [name for name in inputs if _grows(inputs, longer, name)]
        """These inputs have a value for each token. The others describe the image."""
        for name in inputs.keys() - self.token_names:
            if not inputs[name].equal(longer[name]):
                raise ValueError(f"its image input {name} depends on the question")
        self._spelling = self._find_spelling(inputs["input_ids"][0].tolist())

    def inputs(self, image: Image.Image | None, prompt: str = PROBE) -> dict[str, Tensor]:
        """Return what the library would give the model for one image and prompt."""
        if image and self.image_size:
            image = image.resize((self.image_size, self.image_size), Image.Resampling.BICUBIC)
        inputs = library_inputs(self._processor, image, prompt, self._system)
        return {k: v for k, v in inputs.items() if torch.is_tensor(v) and k != "labels"}

    def pixels(self, image: Image.Image) -> tuple[dict[str, Tensor], int]:
        """Return the inputs that describe an image, and how many tokens stand for it."""
        try:
            inputs = self.inputs(image)
        except ValueError as error:
            size = f"{image.width} × {image.height}"
            raise InputError(
                f"the model cannot take an image of {size} pixels ({first_line(error)}); "
                "model.image_size resizes it"
            ) from None
        tokens = inputs["input_ids"][0].tolist().count(self.image_token)
        return {k: v for k, v in inputs.items() if k not in self.token_names}, tokens

    @contextmanager
    def probing(self) -> Iterator[Image.Image]:
        """Yield an image of noise to try the model on, which meanwhile is not cut into tiles."""
        images = self._processor.image_processor
        is_tiled = self.image_size is None and getattr(images, _TILING, False)
        width, height = (self.image_size, self.image_size) if self.image_size else _PROBE_SIZE
        noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
        if is_tiled:
            setattr(images, _TILING, False)
        try:
            yield Image.fromarray(noise)
        finally:
            if is_tiled:
                setattr(images, _TILING, True)
                self.layout.cache_clear()

    def tokenize_prompt(self, text: str) -> list[int]:
        """Tokenize a prompt as it would be within the template."""
        context, before, after = self._spelling
        return self._tokenize(context + before + text + after)[len(self._tokenize(context)) :]

    def tokenize_reply(self, text: str) -> list[int]:
        return self._tokenize(self._reply_prefix + text)

    def _tokenize(self, text: str) -> list[int]:
        if not text:
            return []
        tokens = self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        return [token for token in tokens if token != self.image_token]

    def _find_spelling(self, tokens: list[int]) -> tuple[str, str, str]:
        """Find how to tokenize a prompt by itself so that it comes out as it does in `tokens`.

        SentencePiece puts a space before a text, unless it follows some context. Other tokenizers
        join a template's space to the first word, or its line break to the last.
        """
        for spelling in product(("", "\n"), ("", " "), ("", "\n", "\n\n")):
            self._spelling = spelling
            self._probe_tokens = self.tokenize_prompt(PROBE)
            if _find_last(self._probe_tokens, tokens) is not None:
                return spelling
        raise ValueError("its processor rewrites the question")

    def _layout(self, size: Size | None) -> Layout:
        inputs = self.inputs(size and Image.new("RGB", size, "grey"))
        if size is None and "token_type_ids" in self.token_names and not self._is_chat:
            # PaliGemma's processor frames the prompt, but only if it is given an image.
            framed = self.inputs(Image.new("RGB", _PROBE_SIZE))
            is_text = framed["input_ids"][0] != self.image_token
            inputs = {name: framed[name][:, is_text] for name in self.token_names}
        start = _find_last(self._probe_tokens, inputs["input_ids"][0].tolist())
        if start is None:  # Without an image, the prompt may follow other text of the template.
            inputs, other = self.inputs(None, "1"), self.inputs(None, "2")
            first, second = (each["input_ids"][0].tolist() for each in (inputs, other))
            start = len(commonprefix([first, second]))  # noqa: RUF071 (these are not paths)
            end = len(first) - len(commonprefix([first[::-1], second[::-1]]))  # noqa: RUF071
        else:
            end = start + len(self._probe_tokens)
        by_token = {name: inputs.pop(name)[0] for name in self.token_names if name in inputs}
        shapes = {name: v.shape for name, v in inputs.items() if v.is_floating_point()}
        small = {k: v for k, v in inputs.items() if v.numel() <= _LARGEST_KEPT_INPUT}
        image_inputs = {name: small[name] for name in small.keys() - shapes} if size else {}
        return Layout(by_token, start, end, image_inputs, shapes)

    @property
    def _is_chat(self) -> bool:
        return bool(getattr(self._processor, "chat_template", None))


def load_processor(folder: Path, image_size: int | None, options: Mapping[str, Any]) -> Any:
    """Load a model's processor, and set `options` on its image processor."""
    processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    images = processor.image_processor
    if image_size and hasattr(images, _TILING):  # Tiling a small image adds only cost.
        setattr(images, _TILING, False)
    for name, value in options.items():
        if not hasattr(images, name):
            raise InputError(f"model.processor: {type(images).__name__} has no setting '{name}'")
        if type(value) is dict:  # The library keeps a setting such as `size` in its own class.
            value = type(getattr(images, name))(**value)
        setattr(images, name, value)
    # A processor's own defaults, such as InternVL's tiling, would override those settings.
    defaults = getattr(processor, "images_kwargs", {})
    processor.images_kwargs = {name: options.get(name, value) for name, value in defaults.items()}
    return processor


def _grows(inputs: Mapping[str, Tensor], longer: Mapping[str, Tensor], name: str) -> bool:
    """Whether an input has a value for each token, for both of two prompts."""
    return all(each[name].shape[:2] == each["input_ids"].shape for each in (inputs, longer))


def _find_last(part: list[int], whole: list[int]) -> int | None:
    starts = range(len(whole) - len(part), -1, -1)
    return next((start for start in starts if whole[start : start + len(part)] == part), None)
