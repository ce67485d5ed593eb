"""Running a timm backbone over images."""

import json
import math
from functools import lru_cache
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn

from vqalab.data.features import FEATURES
from vqalab.data.shards import ImageBatch
from vqalab.errors import InputError
from vqalab.precision import autocast
from vqalab.store.arrays import ArrayWriter
from vqalab.store.job import Run
from vqalab.store.pretrained import Pretrained

_PIXELS_PER_BATCH = {"cpu": 2**19, "cuda": 2**23}


class Backbone(nn.Module):
    """Maps images to a grid of region vectors, scaled to a mean square of one per image."""

    def __init__(self, model: Pretrained, size: int, layer: int) -> None:
        super().__init__()
        folder = model.folder()
        config = json.loads((folder / "config.json").read_bytes())
        config = config.get("pretrained_cfg", config)
        options: dict[str, Any] = {"img_size": size} if config.get("fixed_input_size") else {}
        self.network: Any = timm.create_model(
            f"local-dir:{folder}",
            pretrained=True,
            features_only=True,
            out_indices=(layer,),
            **options,
        )
        self.size = size
        self.mean = nn.Buffer(255 * torch.tensor(config["mean"]).view(3, 1, 1))
        self.deviation = nn.Buffer(255 * torch.tensor(config["std"]).view(3, 1, 1))
        self.eval()

    def pixels(self, image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize((self.size, self.size), Image.Resampling.BICUBIC))

    def forward(self, pixels: Tensor) -> Tensor:
        """[images, height, width, 3] bytes to [images, regions, channels]."""
        (grid,) = self.network((pixels.permute(0, 3, 1, 2) - self.mean) / self.deviation)
        if getattr(self.network, "output_fmt", "NCHW") != "NHWC":
            grid = grid.permute(0, 2, 3, 1)
        regions = grid.flatten(1, 2).float()
        # Backbones differ a hundredfold in scale, which would saturate a model's first tanh.
        return nn.functional.rms_norm(regions, regions.shape[1:], eps=1e-12)


def measure(run: Run, model: Pretrained, size: int, layer: int) -> dict[str, Any]:
    """Try the backbone on a blank image, so that wrong settings show before Ray starts."""
    try:
        with torch.inference_mode():
            features = Backbone(model, size, layer)(torch.zeros(1, size, size, 3))
    except Exception as error:  # timm asserts, indexes and raises in many ways
        raise InputError(
            f"features: {model.name} gives no timm feature map at size {size}, layer {layer} "
            f"({type(error).__name__}: {error})"
        ) from None
    return {"shape": list(features.shape[1:])}


def extract(
    run: Run, model: Pretrained, size: int, layer: int, precision: str, images: ImageBatch
) -> None:
    backbone = _loaded(model, size, layer, run.device)
    batch_size = math.ceil(_PIXELS_PER_BATCH[torch.device(run.device).type] / size**2)
    writer = ArrayWriter(run.output / FEATURES, len(images.ids))
    for pixels in images.prepared(backbone.pixels, batch_size, torch.get_num_threads()):
        with torch.inference_mode(), autocast(run.device, precision):
            features = backbone(torch.from_numpy(np.stack(pixels)).to(run.device))
        if not features.isfinite().all():
            raise InputError(f"{model.name} overflows in {precision}; change features.precision")
        writer.append(features.half().cpu().numpy())
    run.output.save_json("images", images.ids)


@lru_cache(maxsize=1)
def _loaded(model: Pretrained, size: int, layer: int, device: str) -> Backbone:
    return Backbone(model, size, layer).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
