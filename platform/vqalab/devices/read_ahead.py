"""Reading the next batches' images while the device works on this one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Generic, TypeVar

import numpy as np

_BATCHES_AHEAD = 4
_Read = TypeVar("_Read")


class ReadAhead(Generic[_Read]):
    """Gives `read(images)`, sooner if those images were expected."""

    def __init__(self, read: Callable[[np.ndarray], _Read]) -> None:
        """`read` should not refer to its owner: the cycle would keep that one's GPU memory."""
        self._read = read
        self._expected: Iterator[np.ndarray] = iter(())
        self._ahead: deque[tuple[np.ndarray, Future[_Read]]] = deque()
        self._readers = ThreadPoolExecutor(_BATCHES_AHEAD)

    def expect(self, upcoming: Iterable[np.ndarray]) -> None:
        """The images that will be asked for next, batch by batch."""
        self._ahead.clear()
        self._expected = iter(upcoming)
        self._fill()

    def __getitem__(self, images: np.ndarray) -> _Read:
        if not (self._ahead and np.array_equal(self._ahead[0][0], images)):
            return self._read(images)
        read = self._ahead.popleft()[1].result()
        self._fill()
        return read

    def _fill(self) -> None:
        for images in islice(self._expected, _BATCHES_AHEAD - len(self._ahead)):
            self._ahead.append((images, self._readers.submit(self._read, images)))
