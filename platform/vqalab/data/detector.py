"""Running a transformers object detector over images."""

from functools import partial
from typing import Any

import torch
import transformers
from PIL import Image

from vqalab.data.shards import ImageBatch
from vqalab.devices.loading import load_whole
from vqalab.devices.model_cache import cached_model
from vqalab.devices.precision import autocast, move_for_inference
from vqalab.errors import InputError
from vqalab.store.pretrained import Pretrained
from vqalab.store.work_item import StageRun

_LONGEST_TO_SHORTEST = 5 / 3  # DETR itself resizes to at most 1,333 by 800.


class Detector:
    """A pretrained object detector on its device.

    It takes one image at a time, since padding an image to a neighbour's size would change what
    is found in it.
    """

    def __init__(
        self, model: Pretrained, threshold: float, size: int | None, precision: str, device: str
    ) -> None:
        folder = model.folder()
        try:
            self._network = load_whole(transformers.AutoModelForObjectDetection, folder)
        except ValueError:
            raise InputError(f"model.objects: {model.name} is not an object detector") from None
        move_for_inference(self._network, device, precision)
        self._processor = transformers.AutoImageProcessor.from_pretrained(
            folder, trust_remote_code=False
        )
        self._threshold, self._precision, self._device = threshold, precision, device
        self._options: dict[str, Any] = {"return_tensors": "pt"}
        if size:
            longest = int(size * _LONGEST_TO_SHORTEST)
            self._options["size"] = {"shortest_edge": size, "longest_edge": longest}

    def prepare(self, image: Image.Image) -> Any:
        """Return the network's inputs for one image."""
        return self._processor(images=image, **self._options)

    def objects(self, inputs: Any) -> list[str]:
        """Return the distinct objects in a prepared image, the most confident first."""
        with torch.inference_mode(), autocast(self._device, self._precision):
            outputs = self._network(**inputs.to(self._device))
        outputs.logits = outputs.logits.float()
        (found,) = self._processor.post_process_object_detection(outputs, self._threshold)
        labels = found["labels"][found["scores"].argsort(descending=True, stable=True)].tolist()
        names = (self._network.config.id2label[label].lower() for label in labels)
        return [name for name in dict.fromkeys(names) if name != "n/a"]


def detect(run: StageRun, images: ImageBatch, **settings: Any) -> None:
    """Save the objects in each image of one shard."""
    detector = cached_model(
        (run.device, settings), partial(Detector, device=run.device, **settings)
    )
    objects = [detector.objects(inputs) for (inputs,) in images.prepared(detector.prepare, 1, 1)]
    run.output.save_json("images", images.ids)
    run.output.save_json("objects", objects)
