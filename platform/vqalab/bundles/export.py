"""Chooses one of a study's models by its validation accuracy, and writes it as a bundle."""

import os
import shutil
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic_core import to_jsonable_python

from vqalab.bundles.card import format_card
from vqalab.bundles.format import BEST, Bundle, Code, write_bundle
from vqalab.data.seen import seen_parts, seen_stage
from vqalab.errors import InputError, named, nearest_hint
from vqalab.report.formats import markdown
from vqalab.settings import without_folders
from vqalab.store.bundle_index import FORMAT_VERSION
from vqalab.store.keys import key_of
from vqalab.store.stage import Stage
from vqalab.study.cell_model import CellModel, SingleModel
from vqalab.study.cells import Cell
from vqalab.study.datasets import CellDataset
from vqalab.study.document import plain
from vqalab.study.ensembles import Ensemble
from vqalab.study.plan import Plan, TableEntry
from vqalab.study.recipe import Recipe
from vqalab.study.sweeps import validation_value

_LEFT_BEHIND = Path("/not-in-the-bundle")


def choose_cell(plan: Plan, variant: str, seed: int | None, split_seed: int | None) -> Cell:
    """Return the best seed of the variant's row that has the best mean accuracy on validation.

    The variant `best` stands for all of the study's variants and ensembles, except oracles and
    the rows that were made elsewhere.
    """
    plan.workspace.require_models()
    variants = {BEST, *(entry.row.variant for entry in plan.entries)}
    if variant not in variants:
        hint = nearest_hint(variant, variants)
        raise InputError(f"{plan.study.name} has no variant '{variant}'; {hint}")
    entries = [entry for entry in plan.entries if entry.row.variant == variant]
    if any(entry.row.combine == "oracle" for entry in entries):
        raise InputError(
            f"{variant} is an oracle, which reads the right answers, so it cannot answer a new "
            "question; name another variant"
        )
    ours = [e for e in plan.entries if e.row.combine != "oracle" and not e.row.is_imported]
    if not (entries := entries or ours) or entries[0].row.is_imported:
        raise InputError(
            f"there is nothing to export for '{variant}', since its answers were made elsewhere "
            "and this study holds no model for it"
        )
    all_entries = entries
    # Each split seed has a different validation set, so their scores cannot be compared.
    split_seed = entries[0].split_seed if split_seed is None else split_seed
    entries = [e for e in entries if e.split_seed == split_seed and seed in (None, e.seed)]
    # Which rows got further seeds depends on their test scores, so those take part in no choice.
    if seed is None or len(entries) > 1:
        entries = [entry for entry in entries if entry.seed in plan.study.schema.seeds]
    if not entries:
        raise InputError(_no_such_run(variant, all_entries, seed, split_seed))
    data = [entry.cell.model.data for entry in entries if entry.cell]
    validation = [of_cell.split.validation[0] for of_cell in data if of_cell.train]
    if data and not validation and len({entry.row for entry in entries}) > 1:
        raise InputError(
            f"{plan.study.name} only tests, so no validation set can choose among its rows; name "
            "a variant, and fix any axis of the grid with --set"
        )
    if len({part.select("id", "image", "answers").key for part in validation}) > 1:
        raise InputError(
            f"the rows of '{variant}' have different validation sets, so their scores cannot "
            "choose among them; name one variant, and use --set to fix any axis of the grid that "
            "changes the data"
        )
    if waiting := [e for e in entries if not plan.is_finished(e) and not plan.failure_of(e)]:
        raise InputError(
            f"the workspace {plan.workspace.root} lacks {len(waiting)} of the {len(entries)} runs "
            f"of '{variant}'. Finish the study with `vqalab run`. If it has finished, use the "
            "same data, --workspace and --set options here (`set` in a deployment file)"
        )
    cells_by_row: dict[Any, list[Any]] = defaultdict(list)
    for entry in filter(plan.is_finished, entries):
        cells_by_row[entry.row].append(entry.cell)
    if not cells_by_row:
        raise InputError(f"every run of '{variant}' failed; `vqalab report` shows why")

    def accuracy(cell: Cell) -> float:
        # Without validation, all seeds tie and the first is taken.
        return validation_value(cell.scored, ["accuracy"], plan.cache) or 0.0

    best_row = max(cells_by_row.values(), key=lambda cells: fmean(map(accuracy, cells)))
    return max(best_row, key=accuracy)


def _no_such_run(
    variant: str, entries: Sequence[TableEntry], seed: int | None, split_seed: int | None
) -> str:
    """Say which of the two seeds the variant was not run with, and which it was run with."""
    split_seeds = dict.fromkeys(entry.split_seed for entry in entries)
    if split_seed not in split_seeds:
        known = named([str(each) for each in split_seeds if each is not None])
        advice = f"choose from {known}" if known else "its data is not split anew, so name none"
        return f"'{variant}' has no run with split seed {split_seed}; {advice}"
    seeds = named([str(each) for each in dict.fromkeys(entry.seed for entry in entries)], most=20)
    return f"'{variant}' has no run with seed {seed} to choose; its seeds are {seeds}"


def member_cell(plan: Plan, ensemble: Cell, name: str) -> Cell:
    """Return the very run that is the ensemble's member `name`, whichever seed is best alone."""
    model = ensemble.model
    if not isinstance(model, Ensemble):
        raise InputError(f"member: '{model.row.variant}' is not an ensemble, so it has no members")
    members = _members_by_name(model)
    if name not in members:
        hint = nearest_hint(name, members)
        raise InputError(f"member: '{model.row.variant}' has no member '{name}'; {hint}")
    place = (members[name].row, members[name].seed, model.split_seed)
    for entry in plan.entries:
        if (entry.row, entry.seed, entry.split_seed) == place and plan.is_finished(entry):
            assert entry.cell
            return entry.cell
    raise InputError(f"member: '{name}' has not finished; finish the study with `vqalab run`")


def _members_by_name(model: CellModel) -> dict[str, SingleModel]:
    """Name each member after its variant, and after its seed too where a variant is repeated."""
    runs = Counter(member.row for member in model.members)
    return {
        member.row.variant + (f"-seed{member.seed}" if runs[member.row] > 1 else ""): member
        for member in model.members
    }


def export_cell(plan: Plan, cell: Cell, folder: Path, dataset_name: str | None) -> None:
    """Write the cell's model as a bundle. The folder appears whole or not at all.

    In a mix of datasets, `dataset_name` says which of them the model should answer like.
    """
    with new_folder(folder) as partial:
        content = bundle_content(plan, cell, find_dataset(cell, dataset_name))
        write_bundle(partial, content, plan.context)
        (partial / "README.md").write_text(markdown(*format_card(content["card"])), "utf-8")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder, which takes the name of `folder` if the block ends well."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder}: already exists; name a new folder")
    partial = folder.with_name(f".{folder.name}.{uuid.uuid4().hex}")
    try:
        partial.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"{folder}: it cannot be made ({error.strerror}); name another") from None
    try:
        yield partial
        partial.replace(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def export_to_workspace(plan: Plan, cell: Cell, dataset_name: str | None) -> Path:
    """Return the cell's bundle in the workspace, exporting it first if it is missing or damaged."""
    # A stage that was deleted and trained again on a GPU has the same key but other weights, so
    # the folder's name also depends on when each stage finished.
    trained = (stage for member in cell.model.members for stage in member.trained.values())
    times = [plan.cache.artefact(stage).manifest["finished"] for stage in trained]
    identity = [FORMAT_VERSION, plan.study.name, cell.model.row.label, dataset_name, cell.goals]
    seeds = [cell.model.seed, cell.model.split_seed]  # Runs may share all stages, as priors do.
    folder = plan.workspace.writable.local / "bundles" / key_of([*identity, seeds, times])
    if folder.exists():
        try:
            Bundle.open(folder).verify()
            return folder
        except InputError:
            shutil.rmtree(folder)
    export_cell(plan, cell, folder, dataset_name)
    return folder


def find_dataset(cell: Cell, name: str | None) -> CellDataset:
    """Return the cell's dataset of this name, or by default the first that is tested."""
    datasets = {d.settings.name or d.settings.format: d for d in cell.model.data.datasets}
    if name is not None and name not in datasets:
        raise InputError(f"the study has no dataset '{name}'; {nearest_hint(name, datasets)}")
    return datasets[name] if name else next(d for d in datasets.values() if d.tested)


def bundle_content(plan: Plan, cell: Cell, dataset: CellDataset) -> dict[str, Any]:
    """Return the fields of the cell's `Bundle`, with stages in place of the files they wrote."""
    model, members = cell.model, []
    part = next(iter((dataset.tested or dataset.choosing).values()))
    for name, member in _members_by_name(model).items():
        family = member.recipe.model
        if not family.can_be_served():
            cause = (
                "it needs more than an image and a question, or its model is not in this "
                "workspace; name another variant"
            )
            if member.recipe.code:
                cause = f"{member.recipe.family} does not say how to answer; define its `answerer`"
            raise InputError(f"{member.row.label} cannot be exported, since {cause}")
        spec = family.served(member.predict_setup(dataset, member.decoding), member.trained, part)
        members.append(
            {"name": name} | spec._asdict() | _requirements(member.recipe) | _seen(member)
        )
    weights = model.weights if isinstance(model, Ensemble) else None
    if isinstance(weights, Stage):
        weights = plan.cache.artefact(weights).facts["weights"]
    return {
        "name": model.row.variant,
        "card": _build_card(plan, cell, dataset),
        "members": members,
        "is_ensemble": isinstance(model, Ensemble),
        "weights": weights,
        "vectors": model.scoring(dataset).vectors,
    }


def _requirements(recipe: Recipe) -> dict[str, Any]:
    """Return the `columns` that a member reads and the `code` that it runs, where it has any."""
    needs: dict[str, Any] = {}
    if columns := recipe.model.prompt_columns():
        needs["columns"] = columns
    if recipe.code:
        settings = to_jsonable_python(_without_paths(recipe.model.model_dump(by_alias=True)))
        folder = Code(recipe.code.files())
        needs["code"] = {"family": recipe.family, "settings": settings, "folder": folder}
        needs["code"]["explains"] = recipe.model.explains()
    return needs


def _seen(model: SingleModel) -> dict[str, Stage]:
    """Return the record of the questions that a member learned from, if all of them are known."""
    split, bundle = model.data.split, model.setup.bundle
    earlier = seen_parts(bundle) if bundle else []
    if earlier is None or not all(part.folder.exists() for part in earlier):
        return {}
    parts = [split.train, *split.validation] if model.recipe.model.needs_train() else []
    return {"seen": seen_stage(parts, earlier)}


def _without_paths(value: Any) -> Any:
    """Make each path in nested settings lead nowhere, so that no other file is read by mistake."""
    if isinstance(value, dict):
        return {name: _without_paths(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_paths(item) for item in value]
    is_path = isinstance(value, str) and value.count("/") > 1 and os.path.exists(value)  # noqa: PTH110
    return _LEFT_BEHIND / Path(value).name if is_path or isinstance(value, Path) else value


def _build_card(plan: Plan, cell: Cell, dataset: CellDataset) -> dict[str, Any]:
    """Return the record of where the cell's model came from and how it scored."""
    model, scores = cell.model, []
    for scored in cell.scored:
        facts = plan.cache.artefact(scored.score).facts
        values = {key: facts[key] for key in ("metrics", "protocol", "counts")}
        scores.append({"dataset": scored.dataset.settings.label, "split": scored.name} | values)
    caveats = (model.caveat(scored.dataset.settings.format) for scored in cell.scored)
    return {
        "label": model.row.label,
        "study": plan.study.name,
        "grid": plain(model.row.point),
        "seed": model.seed,
        "split_seed": model.split_seed,
        "dataset": dataset.settings.label,
        "combine": model.row.combine,
        "models": [_describe_model(plan, member) for member in model.members],
        "scores": scores,
        "caveats": list(dict.fromkeys(filter(None, caveats))),
        "exported": datetime.now(UTC).isoformat(timespec="seconds"),
        "vqalab": version("vqalab"),
    }


def _describe_model(plan: Plan, model: SingleModel) -> dict[str, Any]:
    epochs = {
        name: plan.cache.artefact(stage).facts.get("best_epoch")
        for name, stage in model.trained.items()
    }
    row, settings = model.row, without_folders(model.recipe.as_json())
    if model.decoding:
        settings["decode"] = model.decoding_as_json
    facts = {"label": row.label, "seed": model.seed, "best_epochs": epochs, "settings": settings}
    if code := model.recipe.code:
        facts["code"] = sorted(path.as_posix() for path in code.files())
    return facts
