"""Getting images' features to the device before a step needs them."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vqalab.devices.read_ahead import ReadAhead
from vqalab.devices.transfer import to_device
from vqalab.training.batching import batches

_IMAGES_PER_COPY = 512
# The rest of the GPU's memory is for the network and the validation images.
_SHARE_OF_MEMORY = 0.6


class FeatureLoader:
    """Gives images' features on a device: kept there if they fit, and otherwise read ahead.

    The features of image `i` are `grids[rows[i]]`, a float16 array [regions, channels].
    """

    def __init__(self, grids: Any, rows: np.ndarray, device: str) -> None:
        self._grids, self._rows, self._device = grids, rows, device
        self._resident: Tensor | None = None
        self._reads = ReadAhead(partial(_read, grids, rows, device))

    @property
    def is_resident(self) -> bool:
        return self._resident is not None

    def keep_on_device(self, limit: float) -> None:
        """Copy all features to the device for good, unless they exceed `limit` bytes."""
        shape = (len(self._rows), *self._grids.row_shape)
        if self.is_resident or 2 * np.prod(shape) > limit:
            return
        try:
            resident = torch.empty(shape, dtype=torch.float16, device=self._device)
        except torch.OutOfMemoryError:  # Another process on this GPU took the memory first.
            return
        in_stored_order = batches(np.argsort(self._rows), _IMAGES_PER_COPY)
        self.prefetch(in_stored_order)
        for images in in_stored_order:
            resident[to_device(images, self._device)] = self[images]
        self._resident = resident

    def prefetch(self, upcoming: Iterable[np.ndarray]) -> None:
        """Start reading the images of the next batches, in the order given."""
        self._reads.expect(() if self.is_resident else upcoming)

    def __getitem__(self, images: np.ndarray) -> Tensor:
        if self._resident is not None:
            return self._resident[to_device(images, self._device)]
        return self._reads[images].to(self._device, non_blocking=True)


def _read(grids: Any, rows: np.ndarray, device: str, images: np.ndarray) -> Tensor:
    features = torch.from_numpy(grids[rows[images]])
    if device == "cpu":
        return features
    with torch.cuda.device(device):  # Otherwise a new thread would start a context on GPU 0.
        return features.pin_memory()


def room_on(device: str, share: float) -> float:
    """Return the bytes that features may take on a GPU of which this worker has `share`."""
    free, total = torch.cuda.mem_get_info(device)
    ours = total * share - torch.cuda.memory_reserved(device)
    return _SHARE_OF_MEMORY * min(free, ours)
