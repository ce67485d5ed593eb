"""What the backbone sees of a part's pictures: computed as needed, or once and kept."""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from vqalab.data.features import FEATURES
from vqalab.data.image_refs import ImageRef
from vqalab.data.shards import ImageBatch
from vqalab.devices.precision import autocast, prepare_for_inference
from vqalab.devices.read_ahead import ReadAhead
from vqalab.errors import InputError
from vqalab.models.family import Inputs
from vqalab.models.umae.backbones.base import Vlm
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.store.arrays import ArrayWriter
from vqalab.store.work_item import StageRun

# On a CPU, a small batch stays in the cache.
_PIXELS_PER_BATCH = {"cpu": 2**18, "cuda": 2**23}


def seen(network: Vlm, pixels: Iterable[dict[str, Tensor]]) -> Tensor:
    first, *others = pixels
    joined = {name: torch.cat([first[name], *(own[name] for own in others)]) for name in first}
    return network.see(**{name: network.tensor(values) for name, values in joined.items()})


def images_per_batch(source: BackboneSource, device: str) -> int:
    return math.ceil(_PIXELS_PER_BATCH[torch.device(device).type] / source.image_size**2)


def extract(run: StageRun, source: BackboneSource, precision: str, images: ImageBatch) -> None:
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


class VisionFeatures:
    """For the rows of one part."""

    def __init__(
        self, network: Vlm, inputs: Inputs, precision: str, at_once: int | None = None
    ) -> None:
        """Training sees a batch's pictures at once, since FSDP's workers must call alike."""
        self._network, self._at_once, self._dtype = network, at_once, getattr(torch, precision)
        pictures, stored = inputs.get("pictures"), inputs.get("sights")
        self.image_of: np.ndarray | None = None
        """Each row's picture, numbered within the part."""
        if pictures is None:
            return
        encoded = pa.array(pictures.ids).dictionary_encode()
        self.image_of, ids = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
        stored = stored if stored and stored.shards else None
        self._is_stored = bool(stored)
        self._reads = ReadAhead[Any](
            partial(_stored, stored.grids, stored.rows_of(ids))
            if stored
            else partial(_pixels, network, [pictures.by_id[own] for own in ids])
        )

    def expect(self, upcoming: Iterable[np.ndarray]) -> None:
        """The rows of the next batches."""
        if (image_of := self.image_of) is not None:
            self._reads.expect(np.unique(image_of[rows]) for rows in upcoming)

    def of(self, rows: Sequence[int] | np.ndarray) -> tuple[Tensor | None, np.ndarray]:
        """Those of the rows' distinct pictures, and which of them each row has."""
        if self.image_of is None:
            return None, np.zeros(len(rows), int)
        images, own = np.unique(self.image_of[rows], return_inverse=True)
        network, read = self._network, self._reads[images]
        if self._is_stored:
            return network.tensor(read).view(self._dtype), own
        size = self._at_once or len(read)
        pieces = [seen(network, read[n : n + size]) for n in range(0, len(read), size)]
        return torch.cat(pieces), own


def _stored(grids: Any, rows: np.ndarray, images: np.ndarray) -> np.ndarray:
    return grids[rows[images]]


def _pixels(
    network: Vlm, pictures: Sequence[ImageRef], images: np.ndarray
) -> list[dict[str, Tensor]]:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(lambda image: network.pixels(pictures[image].load()), images))


def _stored_as(precision: str) -> torch.dtype:
    return torch.int16 if precision == "bfloat16" else getattr(torch, precision)


@lru_cache(maxsize=1)
def _loaded(source: BackboneSource, precision: str, device: str) -> Vlm:
    network = source.load()
    for part in network.vision():
        prepare_for_inference(part.to(device), precision)
    network.prompt_table().to(device)  # which says where the network is
    return network
