"""Running a pretrained backbone over images."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from vqalab.data.features import FEATURES
from vqalab.data.shards import ImageBatch
from vqalab.data.vision_models import load_vision_model
from vqalab.devices.allocator import keeping_freed_memory
from vqalab.devices.model_cache import cached_model
from vqalab.devices.precision import autocast, cast_frozen_layers
from vqalab.devices.splitting import BatchSplitter
from vqalab.devices.transfer import to_device
from vqalab.errors import InputError
from vqalab.store.arrays import ArrayWriter
from vqalab.store.pretrained import Pretrained
from vqalab.store.work_item import StageRun

_PIXELS_PER_BATCH = {"cpu": 2**19, "cuda": 2**23}


class ImageBackbone(nn.Module):
    """Maps images to a grid of region vectors, scaled to a mean square of one per image."""

    def __init__(self, model: Pretrained, size: int, layer: int, grid: int | None = None) -> None:
        super().__init__()
        self.grid = grid
        self.network = load_vision_model(model.folder(), size, layer)
        self.mean = nn.Buffer(255 * torch.tensor(self.network.mean).view(3, 1, 1))
        self.deviation = nn.Buffer(255 * torch.tensor(self.network.deviation).view(3, 1, 1))
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        """Map bytes of [images, height, width, 3] to features of [images, regions, channels]."""
        maps = self.network((pixels.permute(0, 3, 1, 2) - self.mean) / self.deviation)
        # The maps are [images, channels, rows, columns].
        if self.grid and self.grid < maps.shape[2]:
            maps = nn.functional.adaptive_avg_pool2d(maps.float(), self.grid)
        regions = maps.permute(0, 2, 3, 1).flatten(1, 2).float()
        # Backbones differ a hundredfold in scale, which would saturate a model's first tanh.
        return nn.functional.rms_norm(regions, regions.shape[1:], eps=1e-12)


class FeatureExtractor:
    """A backbone on its device, which turns images into the features that are stored or served."""

    def __init__(
        self,
        device: str,
        model: Pretrained,
        size: int,
        layer: int,
        precision: str,
        grid: int | None = None,
    ) -> None:
        self._backbone = ImageBackbone(model, size, layer, grid).requires_grad_(False)
        cast_frozen_layers(self._backbone, precision)
        self._backbone.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._device, self._name, self._size, self._precision = device, model.name, size, precision
        self.batch_size = math.ceil(_PIXELS_PER_BATCH[torch.device(device).type] / size**2)
        self._splitter = BatchSplitter()

    def pixels(self, image: Image.Image) -> np.ndarray:
        """Resize an image to bytes of [size, size, 3]."""
        return np.asarray(image.resize((self._size, self._size), Image.Resampling.BICUBIC))

    def features(self, pixels: Sequence[np.ndarray]) -> np.ndarray:
        """Return float16 features of [images, regions, channels]."""
        return np.stack(self._splitter.map(self._compute, pixels))

    def _compute(self, pixels: Sequence[np.ndarray]) -> np.ndarray:
        with torch.inference_mode(), autocast(self._device, self._precision):
            features = self._backbone(to_device(np.stack(pixels), self._device))
        if not features.isfinite().all():
            raise InputError(
                f"{self._name} overflows in {self._precision}; change features.precision"
            )
        return features.half().cpu().numpy()


def measure(
    run: StageRun, model: Pretrained, size: int, layer: int, grid: int | None = None
) -> dict[str, Any]:
    """Return the shape of an image's features, found by running the backbone on a blank image.

    This also makes wrong settings show before Ray starts.
    """
    try:
        with torch.inference_mode():
            features = ImageBackbone(model, size, layer, grid)(torch.zeros(1, size, size, 3))
    except IndexError:
        raise InputError(
            f"features: {model.name} has no layer {layer}; layers count from 0, and -1 is the last"
        ) from None
    except Exception as error:  # The libraries assert and raise in many ways.
        cause = (str(error).strip() or "it fails").splitlines()[0][:300]
        raise InputError(
            f"features: {model.name} gives no feature map at size {size}, layer {layer} ({cause})"
        ) from None
    return {"shape": list(features.shape[1:])}


def extract(run: StageRun, images: ImageBatch, **settings: Any) -> None:
    """Save the features of each image of one shard."""
    load = partial(FeatureExtractor, run.device, **settings)
    extractor = cached_model((run.device, settings), load)
    writer = ArrayWriter(run.output / FEATURES, len(images.ids))
    prepared = images.prepared(extractor.pixels, extractor.batch_size, torch.get_num_threads())
    with keeping_freed_memory(run.device):
        for pixels in prepared:
            writer.append(extractor.features(pixels))
    run.output.save_json("images", images.ids)
