"""Image models of timm and of transformers, each as a function from pixels to a feature map."""

import inspect
import json
import math
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from vqalab.errors import InputError


class VisionModel(nn.Module):
    """A pretrained network that is cut off at one layer.

    It maps normalised [images, 3, height, width] to [images, channels, rows, columns].
    """

    mean: list[float]
    deviation: list[float]
    """With `mean`, this normalises each channel of pixels from 0 to 1, as in pretraining."""


def load_vision_model(folder: Path, size: int, layer: int) -> VisionModel:
    """Load the timm or transformers model in `folder`, for square images of side `size`."""
    config = json.loads((folder / "config.json").read_bytes())
    if "architecture" in config:
        return _TimmModel(folder, config, size, layer)
    return _TransformersModel(folder, layer)


class _TimmModel(VisionModel):
    def __init__(self, folder: Path, config: dict[str, Any], size: int, layer: int) -> None:
        import timm

        super().__init__()
        config = config.get("pretrained_cfg", config)
        options: dict[str, Any] = {"img_size": size} if config.get("fixed_input_size") else {}
        self.network: Any = timm.create_model(
            f"local-dir:{folder}",
            pretrained=True,
            features_only=True,
            out_indices=(layer,),
            **options,
        )
        self.mean, self.deviation = config["mean"], config["std"]

    def forward(self, pixels: Tensor) -> Tensor:
        (maps,) = self.network(pixels)
        is_channels_last = getattr(self.network, "output_fmt", "NCHW") == "NHWC"
        return maps.permute(0, 3, 1, 2) if is_channels_last else maps


class _TransformersModel(VisionModel):
    """Layer −1 is the model's last hidden state, and any other one of its `hidden_states`."""

    def __init__(self, folder: Path, layer: int) -> None:
        import transformers

        from vqalab.devices.loading import load_whole

        super().__init__()
        model = load_whole(transformers.AutoModel, folder)
        self.network: Any = getattr(model, "vision_model", model)  # This drops CLIP's text side.
        accepted = inspect.signature(self.network.forward).parameters
        if "pixel_values" not in accepted or "input_ids" in accepted:
            raise InputError(f"a model of type {model.config.model_type} is no vision model")
        self.layer = layer
        self.options = {}
        if "interpolate_pos_encoding" in accepted:
            self.options["interpolate_pos_encoding"] = True
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        self.mean, self.deviation = list(processor.image_mean), list(processor.image_std)

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.network(
            pixel_values=pixels, output_hidden_states=self.layer != -1, **self.options
        )
        states = output.last_hidden_state if self.layer == -1 else output.hidden_states[self.layer]
        if states.dim() == pixels.dim():  # A convolutional network gives a map already.
            return states
        # The states are [images, tokens, channels]. The class token and registers come first.
        side = min(pixels.shape[2] // self.network.config.patch_size, math.isqrt(states.shape[1]))
        return states[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
