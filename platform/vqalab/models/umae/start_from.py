"""Finding the weights in a bundle with which UMAE's finetuning starts."""

from collections.abc import Sequence

from vqalab.decoding.settings import Task
from vqalab.models.starting.checks import StartingPoint
from vqalab.models.umae.design import Design
from vqalab.models.umae.settings import UmaeSettings
from vqalab.store.bundle_index import BundlePart


def starting_weights(
    model: UmaeSettings, design: Design, tasks: Sequence[Task], start: StartingPoint
) -> BundlePart:
    """Return the weights of the bundle's network for `tasks`, or else those of its first.

    Only trained weights are saved, so both models must train the same ones of the same backbone.
    """
    if not (steps := start.arguments.get("steps")):
        raise start.error(f"is of the family {start.setting('model.family')}, not of umae")
    step = next((step for step in steps if step["task"] in tasks), steps[0])
    backbone = design.backbone.model
    start.require_source("model.backbone", step["backbone"]["model"], backbone, model.backbone)
    start.require_same("model.finetune", model.finetune)
    start.require_same("model.prompt_tokens", model.prompt_tokens)
    if design.lora:
        start.require_same("model.lora", design.lora.model_dump())
    return start.bundle.part(step["weights"])
