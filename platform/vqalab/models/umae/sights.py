"""What the backbone sees of a part's pictures: computed as needed, or once and kept."""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from vqalab.data.features import FEATURES
from vqalab.data.shards import ImageBatch
from vqalab.errors import InputError
from vqalab.models.family import Inputs
from vqalab.models.umae.backbones.base import Backbone
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.precision import autocast, prepare_for_inference
from vqalab.store.arrays import ArrayWriter
from vqalab.store.job import Run

# On a CPU, a small batch stays in the cache.
_PIXELS_PER_BATCH = {"cpu": 2**18, "cuda": 2**23}


def seen(network: Backbone, pixels: Iterable[dict[str, Tensor]]) -> Tensor:
    first, *others = pixels
    joined = {name: torch.cat([first[name], *(own[name] for own in others)]) for name in first}
    return network.see(**{name: network.tensor(values) for name, values in joined.items()})


def images_per_batch(source: BackboneSource, device: str) -> int:
    return math.ceil(_PIXELS_PER_BATCH[torch.device(device).type] / source.image_size**2)


def extract(run: Run, source: BackboneSource, precision: str, images: ImageBatch) -> None:
    network = _loaded(source, precision, run.device)
    size = images_per_batch(source, run.device)
    writer = ArrayWriter(run.output / FEATURES, len(images.ids))
    for pixels in images.prepared(network.pixels, size, torch.get_num_threads()):
        with torch.inference_mode(), autocast(run.device, precision):
            sights = seen(network, pixels).to(getattr(torch, precision))
        if not sights.isfinite().all():
            raise InputError(
                f"{source.model.name} overflows in {precision}; change train.precision"
            )
        # NumPy has no bfloat16, so its bits are kept as integers.
        writer.append(sights.view(_stored_as(precision)).contiguous().cpu().numpy())
    run.output.save_json("images", images.ids)


class Sights:
    """For the rows of one part."""

    def __init__(self, inputs: Inputs, precision: str, at_once: int | None = None) -> None:
        """Training sees a batch's pictures at once, since FSDP's workers must call alike."""
        self._at_once = at_once
        self._pictures, self._stored = inputs.get("pictures"), inputs.get("sights")
        self._dtype = getattr(torch, precision)
        self.image_of: np.ndarray | None = None
        """Each row's picture, numbered within the part."""
        if self._pictures is not None:
            encoded = pa.array(self._pictures.ids).dictionary_encode()
            self.image_of, self._ids = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
            self._stored_rows = self._stored.rows_of(self._ids) if self._stored else np.arange(0)

    def of(
        self, network: Backbone, rows: Sequence[int] | np.ndarray
    ) -> tuple[Tensor | None, np.ndarray]:
        """Those of the rows' distinct pictures, and which of them each row has."""
        if self._pictures is None or self.image_of is None:
            return None, np.zeros(len(rows), int)
        images, own = np.unique(self.image_of[rows], return_inverse=True)
        if self._stored:
            stored = self._stored.grids[self._stored_rows[images]]
            return network.tensor(stored).view(self._dtype), own
        pictures = [self._pictures.by_id[self._ids[image]] for image in images]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            pixels = list(pool.map(lambda own: network.pixels(own.load()), pictures))
        size = self._at_once or len(pixels)
        pieces = [seen(network, pixels[n : n + size]) for n in range(0, len(pixels), size)]
        return torch.cat(pieces), own


def _stored_as(precision: str) -> torch.dtype:
    return torch.int16 if precision == "bfloat16" else getattr(torch, precision)


@lru_cache(maxsize=1)
def _loaded(source: BackboneSource, precision: str, device: str) -> Backbone:
    network = source.load()
    for part in network.vision():
        prepare_for_inference(part.to(device), precision)
    network.prompt_table().to(device)  # which says where the network is
    return network
