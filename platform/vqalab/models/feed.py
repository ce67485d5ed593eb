"""Getting images' features to the device before a step needs them."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vqalab.training.batching import batches
from vqalab.transfer import to_device

_BATCHES_AHEAD = 4
_IMAGES_PER_COPY = 512
# The rest is for the network, and for the validation images.
_SHARE_OF_MEMORY = 0.6


class FeatureFeed:
    """One part's images by their numbers: kept on the device if they fit, else read ahead."""

    def __init__(self, grids: Any, rows: np.ndarray, device: str) -> None:
        self._grids, self._rows, self._device = grids, rows, device
        self._resident: Tensor | None = None
        self._expected: Iterator[np.ndarray] = iter(())
        self._ahead: deque[tuple[np.ndarray, Future[Tensor]]] = deque()
        self._readers = ThreadPoolExecutor(_BATCHES_AHEAD)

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
        """The images that will be asked for next, batch by batch."""
        self._ahead.clear()
        self._expected = iter(() if self.is_resident else upcoming)
        self._read_ahead()

    def __getitem__(self, images: np.ndarray) -> Tensor:
        if self._resident is not None:
            return self._resident[to_device(images, self._device)]
        if self._ahead and np.array_equal(self._ahead[0][0], images):
            read = self._ahead.popleft()[1].result()
            self._read_ahead()
        else:
            read = self._read(images)
        return read.to(self._device, non_blocking=True)

    def _read_ahead(self) -> None:
        for images in islice(self._expected, _BATCHES_AHEAD - len(self._ahead)):
            self._ahead.append((images, self._readers.submit(self._read, images)))

    def _read(self, images: np.ndarray) -> Tensor:
        read = torch.from_numpy(self._grids[self._rows[images]])
        if self._device == "cpu":
            return read
        with torch.cuda.device(self._device):  # a new thread would start a context on GPU 0
            return read.pin_memory()


def room_on(device: str, share: float) -> float:
    """The bytes that features may take of a GPU of which this worker has `share`."""
    free, total = torch.cuda.mem_get_info(device)
    ours = total * share - torch.cuda.memory_reserved(device)
    return _SHARE_OF_MEMORY * min(free, ours)
