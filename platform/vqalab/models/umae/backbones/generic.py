"""Any of transformers' image-text-to-text models, through the library's own forward pass.

Image features are computed apart and put in as embeddings. Loading checks that this gives what
the model computes from pixels, and refuses a model for which it does not.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_layers import GradientCheckpointingLayer

from vqalab.decoding.decoder import Steps
from vqalab.errors import InputError
from vqalab.models.umae.backbones.base import Backbone, Tokens
from vqalab.models.umae.backbones.layout import Frame, processed, reply_frame
from vqalab.store.pretrained import load_whole

_PROBE = "What is this?"
_PROBE_TOLERANCE = 2e-3


def load_generic(folder: Path, image_size: int, options: Mapping[str, Any]) -> Backbone:
    model = load_whole(transformers.AutoModelForImageTextToText, folder)
    processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    images = processor.image_processor
    if hasattr(images, "do_image_splitting"):  # tiles of an enlarged small image add only cost
        images.do_image_splitting = False
    for name, value in options.items():
        if not hasattr(images, name):
            raise InputError(f"model.processor: {type(images).__name__} has no setting '{name}'")
        setattr(
            images, name, type(getattr(images, name))(**value) if type(value) is dict else value
        )
    kind = _EncoderDecoder if model.config.is_encoder_decoder else _DecoderOnly
    return kind(model, processor, image_size)


@dataclass(frozen=True)
class _Read:
    states: Tensor
    """[prompts, length, channels]: the encoder's output, or a decoder's input."""
    present: Tensor
    positions: Tensor | None = None
    """[…, prompts, length]; some models give a token a position on several axes."""


class _Generic(Backbone):
    def __init__(self, model: Any, processor: Any, image_size: int) -> None:
        super().__init__()
        self.model, self._processor, self._size = model, processor, (image_size, image_size)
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
        inputs = processed(self._processor, square, _PROBE)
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


class _DecoderOnly(_Generic):
    def _own_logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        given: dict[str, Any] = {}
        decoder = self.model.get_decoder()
        with decoder.register_forward_pre_hook(
            lambda _, __, kw: given.update(kw), with_kwargs=True
        ):
            logits = self.model(**inputs, logits_to_keep=1).logits[:, -1]
        # Some models place an image's tokens on a grid. Words go on counting from its end.
        head = len(self._frames[True].head)
        positions = given.get("position_ids")
        self._head_positions = None if positions is None else positions[..., : head + 1]
        return logits

    def read(self, sights: Tensor | None, image_of: np.ndarray, prompts: Sequence[Tokens]) -> _Read:
        words, present = self._embedded(sights, image_of, prompts, "left")
        positions = (present.cumsum(1) - 1).clamp(min=0)
        if sights is not None and self._head_positions is not None:
            known = self.tensor(self._head_positions)[..., 0, :]
            within = positions.clamp(max=known.shape[-1] - 1)
            positions = known[..., within] + positions - within
        return _Read(words, present, positions)

    def follow(self, read: _Read, prompt_of: np.ndarray, outputs: Sequence[Tokens]) -> Tensor:
        assert read.positions is not None
        rows, (tokens, real) = self.tensor(prompt_of), self._padded(outputs)
        positions = read.positions[..., rows, :]
        onwards = torch.arange(1, tokens.shape[1], device=self.device)
        logits = self.model(
            inputs_embeds=torch.cat([read.states[rows], self.prompt_table()(tokens[:, :-1])], 1),
            attention_mask=torch.cat([read.present[rows], torch.ones_like(real[:, 1:])], 1),
            position_ids=torch.cat([positions, positions[..., -1:] + onwards], -1),
            logits_to_keep=tokens.shape[1],
            use_cache=False,
        ).logits
        return logits[real.bool()]

    def steps(self, read: _Read) -> Steps:
        return _DecoderSteps(self, read)


class _DecoderSteps:
    def __init__(self, backbone: _Generic, read: _Read) -> None:
        assert read.positions is not None
        self._backbone, self._words = backbone, read.states
        self._present, self._positions = read.present, read.positions
        self._cache: Any = None

    def first(self) -> Tensor:
        output = self._backbone.model(
            inputs_embeds=self._words,
            attention_mask=self._present,
            position_ids=self._positions,
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self._cache = output.cache
        return output.logits[:, -1]

    def next(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        backbone, rows = self._backbone, self._backbone.tensor(parents)
        if not np.array_equal(parents, np.arange(len(self._present))):
            self._cache.reorder_cache(rows)
        self._words = backbone.prompt_table()(backbone.tensor(tokens)[:, None])
        self._present = nn.functional.pad(self._present[rows], (0, 1), value=1)
        self._positions = self._positions[..., rows, -1:] + 1
        return self.first()


class _EncoderDecoder(_Generic):
    @property
    def opening(self) -> list[int]:
        """The decoder's given inputs. BART's descendants have two."""
        config = self.model.generation_config
        start = config.decoder_start_token_id
        start = config.bos_token_id if start is None else start
        return [start, *[config.forced_bos_token_id] * (config.forced_bos_token_id is not None)]

    def _own_logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return self.model(**inputs, decoder_input_ids=torch.tensor([self.opening])).logits[:, -1]

    def read(self, sights: Tensor | None, image_of: np.ndarray, prompts: Sequence[Tokens]) -> _Read:
        words, present = self._embedded(sights, image_of, prompts, "right")
        return _Read(
            self.model.get_encoder()(inputs_embeds=words, attention_mask=present)[0], present
        )

    def decoded(self, read: _Read, rows: Tensor, tokens: Tensor, **options: Any) -> Any:
        states = transformers.modeling_outputs.BaseModelOutput(read.states[rows])
        mask = read.present[rows]
        return self.model(
            encoder_outputs=states, attention_mask=mask, decoder_input_ids=tokens, **options
        )

    def follow(self, read: _Read, prompt_of: np.ndarray, outputs: Sequence[Tokens]) -> Tensor:
        tokens, real = self._padded([[*self.opening, *output[:-1]] for output in outputs])
        logits = self.decoded(read, self.tensor(prompt_of), tokens, use_cache=False).logits
        given = len(self.opening) - 1
        return logits[:, given:][real[:, given:].bool()]

    def steps(self, read: _Read) -> Steps:
        return _EncoderDecoderSteps(self, read)


class _EncoderDecoderSteps:
    def __init__(self, backbone: _EncoderDecoder, read: _Read) -> None:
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


def _outermost(modules: Sequence[nn.Module]) -> list[nn.Module]:
    inner = {part for module in modules for part in module.modules() if part is not module}
    return [module for module in dict.fromkeys(modules) if module not in inner]
