"""Picking a study's model by validation, and writing it as a bundle."""

import shutil
import uuid
from collections import defaultdict
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

from vqalab.bundles.card import card_text
from vqalab.bundles.format import BEST, FORMAT_VERSION, Bundle, write_bundle
from vqalab.errors import InputError, nearest_hint
from vqalab.settings import without_folders
from vqalab.store.keys import key_of
from vqalab.store.stage import Stage
from vqalab.study.cells import Cell
from vqalab.study.data import Member
from vqalab.study.document import plain
from vqalab.study.ensembles import EnsembleCell
from vqalab.study.plan import Plan
from vqalab.study.sweeps import validation_value


def chosen_cell(plan: Plan, variant: str, seed: int | None, split_seed: int | None) -> Cell:
    """The best row on validation, then its best seed. `best` stands for every variant."""
    variants = {slot.row.variant for slot in plan.slots}
    if variant not in (*variants, BEST):
        hint = nearest_hint(variant, [*variants, BEST])
        raise InputError(f"{plan.study.name} has no variant '{variant}'; {hint}")
    slots = [slot for slot in plan.slots if slot.row.variant == variant]
    if any(slot.row.combine == "oracle" for slot in slots):
        raise InputError(f"{variant} is an oracle: it reads the right answers, so it cannot answer")
    slots = slots or [slot for slot in plan.slots if slot.row.combine != "oracle"]
    # Validation differs between splits, so their scores cannot be compared.
    split_seed = slots[0].split_seed if split_seed is None else split_seed
    slots = [own for own in slots if own.split_seed == split_seed and seed in (None, own.seed)]
    if not slots:
        raise InputError(f"{plan.study.name} has no run of {variant} with that seed or split seed")
    choosing = (slot.cell.data.split.validation[0] for slot in slots if slot.cell)
    if len({part.select("id", "image", "answers").key for part in choosing}) > 1:
        raise InputError(
            "these rows have different validation sets; name a variant with one, or fix the "
            "grid's axis with --set"
        )
    if waiting := [s for s in slots if not plan.is_finished(s) and not plan.failure_of(s)]:
        raise InputError(
            f"{len(waiting)} of the {len(slots)} runs to choose among are not in "
            f"{plan.ledger.workspace.root}; `vqalab run` the study first, with this data and "
            "the same --set options (`set` in a deployment file)"
        )
    rows = defaultdict(list)
    for slot in filter(plan.is_finished, slots):
        rows[slot.row].append(slot.cell)
    if not rows:
        raise InputError(f"every run of {variant} failed")

    def value(cell: Any) -> float:
        accuracy = validation_value(cell.scored, ["accuracy"], plan.ledger)
        assert accuracy is not None, "every cell is scored on some validation set"
        return accuracy

    best: Any = max(max(rows.values(), key=lambda cells: fmean(map(value, cells))), key=value)
    return best


def export(plan: Plan, cell: Cell, folder: Path, dataset: str | None = None) -> None:
    """The folder appears whole or not at all."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder}: already exists; name a new folder")
    content = _content(plan, cell, dataset)
    partial = folder.with_name(f".{folder.name}.{uuid.uuid4().hex}")
    try:
        partial.mkdir(parents=True)
        write_bundle(partial, content, plan.ledger)
        (partial / "README.md").write_text(card_text(content["card"]), encoding="utf-8")
        partial.replace(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def in_workspace(plan: Plan, cell: Cell, dataset: str | None) -> Path:
    """The cell's bundle among the workspace's own, written if need be."""
    # A stage that was deleted and trained again on a GPU has the same key and other weights.
    trained = (stage for own in cell.models for stage in own.trained.values())
    times = [plan.ledger.artefact(stage).manifest["finished"] for stage in trained]
    key = key_of([FORMAT_VERSION, plan.study.name, cell.row.label, dataset, cell.goals, times])
    folder = plan.ledger.workspace.writable.local / "bundles" / key
    if folder.exists():
        try:
            Bundle.open(folder).check()
        except InputError:
            shutil.rmtree(folder)
    if not folder.exists():
        export(plan, cell, folder, dataset)
    return folder


def _content(plan: Plan, cell: Cell, dataset: str | None) -> dict[str, Any]:
    member, members = _member(cell, dataset), []
    part = next(iter((member.tested or member.choosing).values()))
    for own in cell.models:
        if not own.recipe.model.can_be_served():
            raise InputError(
                f"{own.row.label} cannot be exported, since a bundle holds no code of yours and "
                "no dataset; name another variant"
            )
        served = own.recipe.model.served(own.setup_for(member, own.decoding), own.trained, part)
        is_repeated = [other.row for other in cell.models].count(own.row) > 1
        members.append(
            {"name": own.row.variant + f"-seed{own.seed}" * is_repeated} | served._asdict()
        )
    weights = cell.weights if isinstance(cell, EnsembleCell) else None
    if isinstance(weights, Stage):
        weights = plan.ledger.artefact(weights).facts["weights"]
    return {
        "name": cell.row.variant,
        "card": _card(plan, cell, member),
        "members": members,
        "is_ensemble": isinstance(cell, EnsembleCell),
        "weights": weights,
        "vectors": cell.scoring(member, explains=False).vectors,
    }


def _member(cell: Cell, dataset: str | None) -> Member:
    by_name = {own.settings.name or own.settings.format: own for own in cell.data.members}
    if dataset is not None and dataset not in by_name:
        raise InputError(f"no dataset is called '{dataset}'; {nearest_hint(dataset, by_name)}")
    return by_name[dataset] if dataset else next(own for own in by_name.values() if own.tested)


def _card(plan: Plan, cell: Cell, member: Member) -> dict[str, Any]:
    ledger = plan.ledger
    caveats = (cell.caveat(own.member.settings.format) for own in cell.scored)
    return {
        "label": cell.row.label,
        "study": plan.study.name,
        "grid": plain(cell.row.point),
        "seed": cell.seed,
        "split_seed": cell.split_seed,
        "dataset": member.settings.label,
        "combine": cell.row.combine,
        "models": [_described(own, plan) for own in cell.models],
        "scores": [
            {"dataset": own.member.settings.label, "split": own.part}
            | {
                key: ledger.artefact(own.score).facts[key]
                for key in ("metrics", "protocol", "counts")
            }
            for own in cell.scored
        ],
        "caveats": list(dict.fromkeys(filter(None, caveats))),
        "exported": datetime.now(UTC).isoformat(timespec="seconds"),
        "vqalab": version("vqalab"),
    }


def _described(cell: Cell, plan: Plan) -> dict[str, Any]:
    epochs = {
        name: plan.ledger.artefact(own).facts.get("best_epoch")
        for name, own in cell.trained.items()
    }
    decoding = cell.decoding_as_json
    settings = without_folders(cell.recipe.as_json()) | ({"decode": decoding} if decoding else {})
    return {"label": cell.row.label, "seed": cell.seed, "best_epochs": epochs, "settings": settings}
