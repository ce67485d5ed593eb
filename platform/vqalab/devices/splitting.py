"""Going on in smaller batches when one does not fit in a GPU's memory."""

import gc
import math
from collections.abc import Callable, Iterable, Sequence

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
        results: list[Result] = []
        while len(results) < len(batch):
            part = batch[len(results) :][: self._largest]
            try:
                results += list(compute(part))
                continue
            except torch.OutOfMemoryError:
                if len(part) == 1:
                    raise
            # Only outside the handler has the traceback let go of the failed call's tensors.
            gc.collect()
            torch.cuda.empty_cache()
            self._largest = math.ceil(len(part) / 2)
        return results
