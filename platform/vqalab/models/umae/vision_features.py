"""Vision features, which are computed for each batch or, by a frozen model, once and stored."""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from vqalab.data.image_refs import ImageRef
from vqalab.data.shards import ImageBatch
from vqalab.devices.compact import can_be_compact
from vqalab.devices.model_cache import cached_model
from vqalab.devices.precision import autocast, move_for_inference
from vqalab.devices.read_ahead import ReadAhead
from vqalab.devices.splitting import BatchSplitter
from vqalab.errors import InputError
from vqalab.models.family import Inputs
from vqalab.models.umae.backbones.base import Pixels, Tokens, Vlm
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.models.umae.backbones.features import Features, concatenate, on_device
from vqalab.models.umae.feature_files import feature_reader, write_features
from vqalab.store.work_item import StageRun

# On a CPU, a small batch stays in the cache.
_PIXELS_PER_BATCH = {"cpu": 2**18, "cuda": 2**23}
_SIDE_OF_TILED_IMAGE = 1024


def images_per_batch(source: BackboneSource, device: str) -> int:
    """Return how many images the vision model should take at once for inference."""
    side = source.image_size or _SIDE_OF_TILED_IMAGE
    return math.ceil(_PIXELS_PER_BATCH[torch.device(device).type] / side**2)


def extract(run: StageRun, source: BackboneSource, precision: str, images: ImageBatch) -> None:
    """Store the vision features of one shard of images. This is the stage `vision`."""
    settings = source, precision, run.device
    network = cached_model(settings, partial(_load_vision_model, *settings))

    def compute(pixels: Sequence[Pixels]) -> list[Features]:
        with torch.inference_mode(), autocast(run.device, precision):
            features = network.compute_features(pixels).to(getattr(torch, precision))
        features = features.to("cpu")
        if not (features if isinstance(features, Tensor) else features.values).isfinite().all():
            raise InputError(
                f"{source.model.name} overflows in {precision}; change train.precision"
            )
        return [features[[index]] for index in range(len(features))]

    size, splitter = images_per_batch(source, run.device), BatchSplitter()
    batches = images.prepared(network.preprocess, size, torch.get_num_threads())
    computed = (concatenate(splitter.map(compute, pixels)) for pixels in batches)
    write_features(run.output, images.ids, computed)


def _load_vision_model(source: BackboneSource, precision: str, device: str) -> Vlm:
    """Load the backbone, and move to the device only what `encode_images` needs."""
    network = source.load(compact=can_be_compact(device, precision))
    for module in network.vision_modules():
        move_for_inference(module, device, precision)
    for weight in network.vision_weights():
        weight.data = weight.data.to(device)
    network.word_embeddings().to(device)  # `Vlm.device` is wherever these are.
    return network


@dataclass(frozen=True)
class VisionInputs:
    """The distinct images of some prompts, as vision features or as pixels. There may be none."""

    image_of: np.ndarray
    """This holds the index of each prompt's image."""
    features: Features | None = None
    """These are here if they were computed beforehand."""
    pixels: Sequence[Pixels] = ()
    """Otherwise the vision model runs on these images, `images_per_pass` at a time."""
    images_per_pass: int = 1

    def select(self, prompts: Sequence[int]) -> "VisionInputs":
        """Return the images of the prompts with these indices."""
        wanted, image_of = np.unique(self.image_of[list(prompts)], return_inverse=True)
        features = None if self.features is None else self.features[wanted.tolist()]
        pixels = [self.pixels[index] for index in wanted] if self.pixels else ()
        return replace(self, image_of=image_of, features=features, pixels=pixels)

    def encode(self, network: Vlm, prompts: Sequence[Tokens]) -> Any:
        """Encode the prompts with their images, running the vision model if that is needed."""
        features = None if self.features is None else on_device(self.features, network.device)
        if self.pixels:
            size = self.images_per_pass
            passes = (self.pixels[n : n + size] for n in range(0, len(self.pixels), size))
            features = concatenate([network.compute_features(images) for images in passes])
        return network.encode(features, self.image_of, prompts)


class VisionLoader:
    """Reads the images of a part's rows: their stored features if any, or else their pixels."""

    def __init__(self, network: Vlm, inputs: Inputs, precision: str) -> None:
        images, stored = inputs.get("pictures"), inputs.get("sights")
        self.image_of: np.ndarray | None = None
        """This numbers each row's image within the part. It is None if the model gets no images."""
        if images is None:
            return
        numbered = pa.array(images.ids).dictionary_encode()
        self.image_of, ids = numbered.indices.to_numpy(), numbered.dictionary.to_pylist()
        if stored and stored.shards:
            read, rows = feature_reader(stored, getattr(torch, precision)), stored.rows_of(ids)
            self._reader = ReadAhead[Any](lambda wanted: read(rows[wanted]))
        else:
            self._reader = ReadAhead(partial(_read_pixels, network, [images.by_id[i] for i in ids]))

    def expect(self, upcoming: Iterable[np.ndarray]) -> None:
        """Start to read the images of the next batches, which are given by their rows."""
        if (image_of := self.image_of) is not None:
            self._reader.expect(np.unique(image_of[rows]) for rows in upcoming)

    def load(self, rows: np.ndarray, images_per_pass: int) -> VisionInputs:
        """Return the images of these rows. The vision model will take `images_per_pass` at once."""
        if self.image_of is None:
            return VisionInputs(np.zeros(len(rows), int))
        wanted, image_of = np.unique(self.image_of[rows], return_inverse=True)
        loaded = self._reader[wanted]
        if isinstance(loaded, Features):
            return VisionInputs(image_of, features=loaded)
        return VisionInputs(image_of, pixels=loaded, images_per_pass=images_per_pass)


def _read_pixels(network: Vlm, images: Sequence[ImageRef], wanted: np.ndarray) -> list[Pixels]:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(lambda index: network.preprocess(images[index].load()), wanted))
