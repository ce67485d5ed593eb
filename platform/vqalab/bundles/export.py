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
from vqalab.study.cell_model import SingleModel
from vqalab.study.cells import Cell
from vqalab.study.datasets import CellDataset
from vqalab.study.document import plain
from vqalab.study.ensembles import Ensemble
from vqalab.study.plan import Plan
from vqalab.study.sweeps import validation_value


def chosen_cell(plan: Plan, variant: str, seed: int | None, split_seed: int | None) -> Cell:
    """The best row on validation, then its best seed. `best` stands for every variant."""
    variants = {entry.row.variant for entry in plan.entries}
    if variant not in (*variants, BEST):
        hint = nearest_hint(variant, [*variants, BEST])
        raise InputError(f"{plan.study.name} has no variant '{variant}'; {hint}")
    entries = [entry for entry in plan.entries if entry.row.variant == variant]
    if any(entry.row.combine == "oracle" for entry in entries):
        raise InputError(f"{variant} is an oracle: it reads the right answers, so it cannot answer")
    entries = entries or [entry for entry in plan.entries if entry.row.combine != "oracle"]
    # Validation differs between splits, so their scores cannot be compared.
    split_seed = entries[0].split_seed if split_seed is None else split_seed
    entries = [own for own in entries if own.split_seed == split_seed and seed in (None, own.seed)]
    if not entries:
        raise InputError(f"{plan.study.name} has no run of {variant} with that seed or split seed")
    choosing = (entry.cell.model.data.split.validation[0] for entry in entries if entry.cell)
    if len({part.select("id", "image", "answers").key for part in choosing}) > 1:
        raise InputError(
            "these rows have different validation sets; name a variant with one, or fix the "
            "grid's axis with --set"
        )
    if waiting := [s for s in entries if not plan.is_finished(s) and not plan.failure_of(s)]:
        raise InputError(
            f"{len(waiting)} of the {len(entries)} runs to choose among are not in "
            f"{plan.workspace.root}; `vqalab run` the study first, with this data and "
            "the same --set options (`set` in a deployment file)"
        )
    rows = defaultdict(list)
    for entry in filter(plan.is_finished, entries):
        rows[entry.row].append(entry.cell)
    if not rows:
        raise InputError(f"every run of {variant} failed")

    def value(cell: Any) -> float:
        accuracy = validation_value(cell.scored, ["accuracy"], plan.cache)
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
        write_bundle(partial, content, plan.context)
        (partial / "README.md").write_text(card_text(content["card"]), encoding="utf-8")
        partial.replace(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def in_workspace(plan: Plan, cell: Cell, dataset: str | None) -> Path:
    """The cell's bundle among the workspace's own, written if need be."""
    # A stage that was deleted and trained again on a GPU has the same key and other weights.
    trained = (stage for own in cell.model.members for stage in own.trained.values())
    times = [plan.cache.artefact(stage).manifest["finished"] for stage in trained]
    key = key_of(
        [FORMAT_VERSION, plan.study.name, cell.model.row.label, dataset, cell.goals, times]
    )
    folder = plan.workspace.writable.local / "bundles" / key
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
    for own in cell.model.members:
        if not own.recipe.model.can_be_served():
            raise InputError(
                f"{own.row.label} cannot be exported, since a bundle holds no code of yours and "
                "no dataset; name another variant"
            )
        served = own.recipe.model.served(own.predict_setup(member, own.decoding), own.trained, part)
        is_repeated = [other.row for other in cell.model.members].count(own.row) > 1
        members.append(
            {"name": own.row.variant + f"-seed{own.seed}" * is_repeated} | served._asdict()
        )
    weights = cell.model.weights if isinstance(cell.model, Ensemble) else None
    if isinstance(weights, Stage):
        weights = plan.cache.artefact(weights).facts["weights"]
    return {
        "name": cell.model.row.variant,
        "card": _card(plan, cell, member),
        "members": members,
        "is_ensemble": isinstance(cell.model, Ensemble),
        "weights": weights,
        "vectors": cell.model.scoring(member).vectors,
    }


def _member(cell: Cell, dataset: str | None) -> CellDataset:
    by_name = {own.settings.name or own.settings.format: own for own in cell.model.data.datasets}
    if dataset is not None and dataset not in by_name:
        raise InputError(f"no dataset is called '{dataset}'; {nearest_hint(dataset, by_name)}")
    return by_name[dataset] if dataset else next(own for own in by_name.values() if own.tested)


def _card(plan: Plan, cell: Cell, member: CellDataset) -> dict[str, Any]:
    cache = plan.cache
    caveats = (cell.model.caveat(own.dataset.settings.format) for own in cell.scored)
    return {
        "label": cell.model.row.label,
        "study": plan.study.name,
        "grid": plain(cell.model.row.point),
        "seed": cell.model.seed,
        "split_seed": cell.model.split_seed,
        "dataset": member.settings.label,
        "combine": cell.model.row.combine,
        "models": [_described(own, plan) for own in cell.model.members],
        "scores": [
            {"dataset": own.dataset.settings.label, "split": own.name}
            | {
                key: cache.artefact(own.score).facts[key]
                for key in ("metrics", "protocol", "counts")
            }
            for own in cell.scored
        ],
        "caveats": list(dict.fromkeys(filter(None, caveats))),
        "exported": datetime.now(UTC).isoformat(timespec="seconds"),
        "vqalab": version("vqalab"),
    }


def _described(model: SingleModel, plan: Plan) -> dict[str, Any]:
    epochs = {
        name: plan.cache.artefact(own).facts.get("best_epoch")
        for name, own in model.trained.items()
    }
    decoding = model.decoding_as_json
    settings = without_folders(model.recipe.as_json()) | ({"decode": decoding} if decoding else {})
    return {
        "label": model.row.label,
        "seed": model.seed,
        "best_epochs": epochs,
        "settings": settings,
    }
