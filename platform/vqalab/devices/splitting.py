"""Going on in smaller batches when one does not fit in a GPU's memory."""

import gc
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch


class BatchSplitter:
    """Halves a batch until it fits, and cuts later batches to that size at once."""

    def __init__(self) -> None:
        self._largest: int | None = None

    def map[Item, Result](
        self, compute: Callable[[Sequence[Item]], Iterable[Result]], batch: Sequence[Item]
    ) -> list[Result]:
        """Return what `compute` gives for each item. If one item alone does not fit, raise.

        An item's result must not depend on the others, and `compute` must be safe to call again.
        """
        parts = self.map_parts(lambda part: list(compute(part)), batch)
        return [result for part in parts for result in part]

    def map_parts[Result](self, compute: Callable[[Any], Result], batch: Any) -> list[Result]:
        """Like `map`, but return one result for each slice into which `batch` had to be cut."""
        results, done = [], 0
        while done < len(batch):
            part = batch[done:][: self._largest]
            try:
                results.append(compute(part))
                done += len(part)
                continue
            except torch.OutOfMemoryError:
                if len(part) == 1:
                    raise
            # Only outside the handler has the traceback let go of the failed call's tensors.
            gc.collect()
            torch.cuda.empty_cache()
            self._largest = math.ceil(len(part) / 2)
        return results
