"""Writes a study's finetuned generator as a folder that transformers loads."""

import json
from pathlib import Path
from typing import Any

from vqalab.bundles.card import format_card
from vqalab.bundles.export import bundle_content, find_dataset, new_folder
from vqalab.bundles.hub_card import front_matter, instructions
from vqalab.errors import InputError
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.models.umae.design import Design
from vqalab.report.formats import markdown
from vqalab.study.cells import Cell
from vqalab.study.plan import Plan

CARD = "vqalab.json"
_FILES_NOTE = f"{CARD} has every setting. The base model's licence applies to these weights."


def export_for_transformers(
    plan: Plan, cell: Cell, folder: Path, dataset_name: str | None, *, as_adapter: bool
) -> None:
    """Write the cell's model whole, or its LoRA adapter. The folder appears whole or not at all."""
    content = bundle_content(plan, cell, find_dataset(cell, dataset_name))
    arguments = _generator(content, cell.model.row.label, as_adapter)
    step = arguments["steps"][0]
    design = Design(backbone=BackboneSource(**step["backbone"]), **step["design"])
    with new_folder(folder) as partial:
        from vqalab.models.umae.hub_folder import token_names, write_folder

        trained = plan.cache.artefact(step["weights"])
        trained.check()
        usage = write_folder(design, trained, partial, as_adapter=as_adapter)
        longest = max(step["decoding"]["max_tokens"] for step in arguments["steps"])
        card = front_matter(design, is_adapter=as_adapter)
        card += markdown(*format_card(content["card"], _FILES_NOTE))
        tokens, dataset = token_names(design), arguments["dataset"]
        card += instructions(design, usage, tokens, dataset, longest, as_adapter)
        (partial / "README.md").write_text(card, "utf-8")
        (partial / CARD).write_text(json.dumps(content["card"], indent=1), "utf-8")


def _generator(content: dict[str, Any], label: str, as_adapter: bool) -> dict[str, Any]:
    """Return the arguments of the one finetuned generator in a bundle's content."""
    member, cause = content["members"][0], None
    arguments = member["arguments"]
    if content["is_ensemble"] or member["predictor"] != "umae":
        cause = "it is not a single model of the family umae; leave out --as to write a bundle"
    elif (step := arguments["steps"][0])["weights"] is None:
        cause = "it is not finetuned; transformers can load its backbone as it is"
    elif len({each["weights"].key for each in arguments["steps"]}) > 1:
        cause = "it is two models; export a variant without separate_models"
    elif not arguments["sees"]:
        cause = "it is tested without images; export the variant that sees them"
    elif BackboneSource(**step["backbone"]).config["model_type"] == "ofa":
        cause = "transformers cannot load OFA; leave out --as to write a bundle"
    elif as_adapter and not step["design"]["lora"]:
        cause = "it has no LoRA; leave out --adapter"
    if cause:
        raise InputError(f"{label} cannot be exported for transformers, since {cause}")
    return arguments
