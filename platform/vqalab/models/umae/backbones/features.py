"""The vision features of several images, which may differ in their number of regions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from vqalab.devices.transfer import to_device

Size = tuple[int, int]
"""An image's width and height, in pixels."""


@dataclass(frozen=True)
class RaggedFeatures:
    """The features of images that kept their own sizes. It indexes and moves as a tensor does."""

    values: Tensor
    """The regions of all images lie end to end, as [regions, channels]."""
    regions: Sequence[int]
    """This holds each image's number of regions."""
    sizes: Sequence[Size]
    """An image's size decides which tokens stand for it in a prompt."""

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, images: Sequence[int]) -> "RaggedFeatures":
        """Return a copy that has the images with these indices."""
        by_image = self.values.split(list(self.regions))
        values = torch.cat([by_image[index] for index in images])
        regions, sizes = ([field[i] for i in images] for field in (self.regions, self.sizes))
        return RaggedFeatures(values, regions, sizes)  # type: ignore[arg-type]

    def to(self, *target: Any) -> "RaggedFeatures":
        return replace(self, values=self.values.to(*target))

    @property
    def nbytes(self) -> int:
        return self.values.nbytes


Features = Tensor | RaggedFeatures
"""Images that were resized to one square give a tensor [images, regions, channels]."""


def concatenate(parts: Sequence[Any]) -> Features:
    """Return the features of all the images in `parts`, which are of one kind."""
    if isinstance(parts[0], Tensor):
        return torch.cat(list(parts))
    return RaggedFeatures(
        torch.cat([part.values for part in parts]),
        [count for part in parts for count in part.regions],
        [size for part in parts for size in part.sizes],
    )


def on_device(features: Features, device: torch.device) -> Features:
    """Send features to a device, without waiting for it."""
    if isinstance(features, Tensor):
        return to_device(features, device)
    return replace(features, values=to_device(features.values, device))


def join_padded(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate along axis 0. Zeros lengthen the other axes, as in a processor's own batches."""
    shape = [max(sides) for sides in zip(*(tensor.shape[1:] for tensor in tensors), strict=True)]
    joined, start = tensors[0].new_zeros(sum(map(len, tensors)), *shape), 0
    for tensor in tensors:
        joined[start : start + len(tensor), *map(slice, tensor.shape[1:])] = tensor
        start += len(tensor)
    return joined
