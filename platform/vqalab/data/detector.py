"""Running a transformers object detector over images."""

from functools import lru_cache
from typing import Any

import torch
import transformers

from vqalab.data.shards import ImageBatch
from vqalab.errors import InputError
from vqalab.precision import autocast, prepare_for_inference
from vqalab.store.job import Run
from vqalab.store.pretrained import Pretrained, load_whole

_LONGEST_TO_SHORTEST = 5 / 3  # DETR's own 1,333 to 800


def detect(
    run: Run,
    model: Pretrained,
    threshold: float,
    size: int | None,
    precision: str,
    images: ImageBatch,
) -> None:
    network, processor = _loaded(model, precision, run.device)
    options: dict[str, Any] = {"return_tensors": "pt"}
    if size:
        options["size"] = {"shortest_edge": size, "longest_edge": int(size * _LONGEST_TO_SHORTEST)}
    objects = []
    # One at a time: padding an image to its neighbour's size would change what is found in it.
    for (inputs,) in images.prepared(lambda image: processor(images=image, **options), 1, 1):
        with torch.inference_mode(), autocast(run.device, precision):
            outputs = network(**inputs.to(run.device))
        outputs.logits = outputs.logits.float()
        (found,) = processor.post_process_object_detection(outputs, threshold=threshold)
        labels = found["labels"][found["scores"].argsort(descending=True, stable=True)].tolist()
        names = (network.config.id2label[label].lower() for label in labels)
        objects.append([name for name in dict.fromkeys(names) if name != "n/a"])
    run.output.save_json("images", images.ids)
    run.output.save_json("objects", objects)


@lru_cache(maxsize=1)
def _loaded(model: Pretrained, precision: str, device: str) -> tuple[Any, Any]:
    try:
        network = load_whole(transformers.AutoModelForObjectDetection, model.folder())
    except ValueError:
        raise InputError(
            f"model.objects.detector: {model.name} is not an object detector"
        ) from None
    prepare_for_inference(network.to(device), precision)
    return network, transformers.AutoImageProcessor.from_pretrained(model.folder())
