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
# The rest is for the network, and for the validation images.
_SHARE_OF_MEMORY = 0.6


class FeatureFeed:
    """One part's images by their numbers: kept on the device if they fit, else read ahead."""

    def __init__(self, grids: Any, rows: np.ndarray, device: str) -> None:
        self._grids, self._rows, self._device = grids, rows, device
        self._resident: Tensor | None = None
        self._reads = ReadAhead(partial(_read, grids, rows, device))

    @property
    def is_resident(self) -> bool:
        return self._resident is not None

    def keep_if_within(self, limit: float) -> None:
        """For images that every epoch reads. `limit` is in bytes."""
        shape = (len(self._rows), *self._grids.row_shape)
        if self.is_resident or 2 * np.prod(shape) > limit:
            return
        try:
            resident = torch.empty(shape, dtype=torch.float16, device=self._device)
        except torch.OutOfMemoryError:  # a neighbour on this GPU was quicker
            return
        in_stored_order = batches(np.argsort(self._rows), _IMAGES_PER_COPY)
        self.expect(in_stored_order)
        for images in in_stored_order:
            resident[to_device(images, self._device)] = self[images]
        self._resident = resident

    def expect(self, upcoming: Iterable[np.ndarray]) -> None:
        self._reads.expect(() if self.is_resident else upcoming)

    def __getitem__(self, images: np.ndarray) -> Tensor:
        if self._resident is not None:
            return self._resident[to_device(images, self._device)]
        return self._reads[images].to(self._device, non_blocking=True)


def _read(grids: Any, rows: np.ndarray, device: str, images: np.ndarray) -> Tensor:
    read = torch.from_numpy(grids[rows[images]])
    if device == "cpu":
        return read
    with torch.cuda.device(device):  # a new thread would start a context on GPU 0
        return read.pin_memory()


def room_on(device: str, share: float) -> float:
    """The bytes that features may take of a GPU of which this worker has `share`."""
    free, total = torch.cuda.mem_get_info(device)
    ours = total * share - torch.cuda.memory_reserved(device)
    return _SHARE_OF_MEMORY * min(free, ours)
