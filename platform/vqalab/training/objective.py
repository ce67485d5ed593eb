"""What the training loop needs to know about a task."""

from typing import Any, Protocol

import numpy as np
from torch import Tensor

from vqalab.training.dropout import Noise


class Objective(Protocol):
    """What a network should learn from one part of the data: its batches, its loss and its score.

    A row is the number of one example. An objective may also define `expect(upcoming, gpu_share)`,
    which is given the rows of all batches before each pass, so that it can read them ahead.
    """

    @property
    def training_rows(self) -> np.ndarray:
        """The rows to train on, when this part is train."""

    @property
    def validation_rows(self) -> np.ndarray:
        """The rows to score, when this part chooses the epoch."""

    @property
    def images(self) -> np.ndarray | None:
        """Each row's image number, or None if the network takes no images."""

    def batch(self, network: Any, rows: np.ndarray, noise: Noise) -> Any:
        """Return all that `loss` and `score` need for these rows, on the network's device."""

    def loss(self, network: Any, batch: Any) -> Tensor:
        """Return each row's loss, with shape (rows,)."""

    def score(self, network: Any, batch: Any) -> Tensor:
        """Return each row's score, with shape (rows,). The epoch with the highest mean is kept."""
