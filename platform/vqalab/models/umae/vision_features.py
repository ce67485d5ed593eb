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

from vqalab.data.features import FEATURES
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
from vqalab.store.arrays import ArrayWriter
from vqalab.store.work_item import StageRun

# On a CPU, a small batch stays in the cache.
_PIXELS_PER_BATCH = {"cpu": 2**18, "cuda": 2**23}


def images_per_batch(source: BackboneSource, device: str) -> int:
    """Return how many images the vision model should take at once for inference."""
    return math.ceil(_PIXELS_PER_BATCH[torch.device(device).type] / source.image_size**2)


def compute_features(network: Vlm, images: Sequence[Pixels]) -> Tensor:
    """Run the vision model on preprocessed images, and return [images, regions, channels]."""
    batch = {name: torch.cat([pixels[name] for pixels in images]) for name in images[0]}
    return network.encode_images(**{name: network.as_tensor(batch[name]) for name in batch})


def extract(run: StageRun, source: BackboneSource, precision: str, images: ImageBatch) -> None:
    """Store the vision features of one shard of images. This is the stage `vision`."""
    settings = source, precision, run.device
    network = cached_model(settings, partial(_load_vision_model, *settings))

    def compute(pixels: Sequence[Pixels]) -> np.ndarray:
        with torch.inference_mode(), autocast(run.device, precision):
            features = compute_features(network, pixels).to(getattr(torch, precision))
        if not features.isfinite().all():
            raise InputError(
                f"{source.model.name} overflows in {precision}; change train.precision"
            )
        if precision == "bfloat16":  # NumPy has no bfloat16, so its bits are kept as integers.
            features = features.view(torch.int16)
        return features.contiguous().cpu().numpy()

    size, splitter = images_per_batch(source, run.device), BatchSplitter()
    writer = ArrayWriter(run.output / FEATURES, len(images.ids))
    for pixels in images.prepared(network.preprocess, size, torch.get_num_threads()):
        writer.append(np.stack(splitter.map(compute, pixels)))
    run.output.save_json("images", images.ids)


def _load_vision_model(source: BackboneSource, precision: str, device: str) -> Vlm:
    """Load the backbone, and move to the device only what `encode_images` needs."""
    network = source.load(compact=can_be_compact(device, precision))
    for module in network.vision_modules():
        move_for_inference(module, device, precision)
    network.word_embeddings().to(device)  # `Vlm.device` is wherever these are.
    return network


@dataclass(frozen=True)
class VisionInputs:
    """The distinct images of some prompts, as vision features or as pixels. There may be none."""

    image_of: np.ndarray
    """This holds the index of each prompt's image."""
    features: Tensor | None = None
    """These are [images, regions, channels], if they were computed beforehand."""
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
        features = None if self.features is None else network.as_tensor(self.features)
        if self.pixels:
            size = self.images_per_pass
            passes = (self.pixels[n : n + size] for n in range(0, len(self.pixels), size))
            features = torch.cat([compute_features(network, images) for images in passes])
        return network.encode(features, self.image_of, prompts)


class VisionLoader:
    """Reads the images of a part's rows: their stored features if any, or else their pixels."""

    def __init__(self, network: Vlm, inputs: Inputs, precision: str) -> None:
        self._dtype = getattr(torch, precision)
        images, stored = inputs.get("pictures"), inputs.get("sights")
        self.image_of: np.ndarray | None = None
        """This numbers each row's image within the part. It is None if the model gets no images."""
        if images is None:
            return
        numbered = pa.array(images.ids).dictionary_encode()
        self.image_of, ids = numbered.indices.to_numpy(), numbered.dictionary.to_pylist()
        if stored and stored.shards:
            grids, rows = stored.grids, stored.rows_of(ids)
            self._reader = ReadAhead[Any](lambda wanted: grids[rows[wanted]])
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
        if isinstance(loaded, np.ndarray):
            return VisionInputs(image_of, features=torch.as_tensor(loaded).view(self._dtype))
        return VisionInputs(image_of, pixels=loaded, images_per_pass=images_per_pass)


def _read_pixels(network: Vlm, images: Sequence[ImageRef], wanted: np.ndarray) -> list[Pixels]:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(lambda index: network.preprocess(images[index].load()), wanted))
