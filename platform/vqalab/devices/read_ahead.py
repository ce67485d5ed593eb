"""Reading the next batches' images while the device works on this one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import numpy as np

_BATCHES_AHEAD = 4


class ReadAhead[Result]:
    """Calls `read` in background threads for the batches of images that it was told to expect.

    `read` should not refer to the object that holds this one, since that cycle would keep the
    holder's GPU memory from being freed.
    """

    def __init__(self, read: Callable[[np.ndarray], Result]) -> None:
        self._read = read
        self._expected: Iterator[np.ndarray] = iter(())
        self._ahead: deque[tuple[np.ndarray, Future[Result]]] = deque()
        self._readers = ThreadPoolExecutor(_BATCHES_AHEAD)

    def expect(self, upcoming: Iterable[np.ndarray]) -> None:
        """Start reading these batches of image numbers, which will be asked for in this order."""
        self._ahead.clear()
        self._expected = iter(upcoming)
        self._fill()

    def __getitem__(self, images: np.ndarray) -> Result:
        """Return `read(images)`, which is already under way if this batch was expected next."""
        if not (self._ahead and np.array_equal(self._ahead[0][0], images)):
            return self._read(images)
        result = self._ahead.popleft()[1].result()
        self._fill()
        return result

    def _fill(self) -> None:
        for images in islice(self._expected, _BATCHES_AHEAD - len(self._ahead)):
            self._ahead.append((images, self._readers.submit(self._read, images)))
