"""The workspace inside a pack: all that the report reads, and no weights, features or images."""

import json
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq

from vqalab.errors import InputError
from vqalab.packs.anonymous import Anonymiser
from vqalab.report.page.examples import THUMBNAILS
from vqalab.report.ratings import files as ratings
from vqalab.store.artefact import MANIFEST, Artefact
from vqalab.store.integrity import checksum
from vqalab.store.stage import Stage, with_dependencies
from vqalab.store.workspace import Workspace
from vqalab.study.folder import StudyFolder
from vqalab.study.plan import Plan
from vqalab.study.study import Study

_RESULT_SUFFIXES = (".parquet", ".json", ".jsonl", ".csv")
_SHARD_INDEX = "images.json"


def copy_results(
    plan: Plan, study: Study, target: Workspace, anonymiser: Anonymiser, renamed: Mapping[str, str]
) -> None:
    """Fill `target` so that the packed `study`, whose inputs are `renamed`, finds the results."""
    _copy_stages(plan, target, anonymiser)
    folder, snapshot = StudyFolder(target, study), plan.context.snapshot
    folder.record_sources(anonymiser.json(snapshot.renamed(renamed)))
    errors = {key: anonymiser.message(error) for key, error in plan.folder.errors().items()}
    folder.record_errors({k: e for k, e in errors.items() if k in plan.state.requested}, set())
    for entry in plan.folder.stored_report.entries():
        if entry.name == THUMBNAILS or entry.name.startswith(f"{ratings.FOLDER}/"):
            content = (plan.folder.stored_report / entry.name).read_bytes()
            (folder.report / entry.name).write_text(content.decode())
    for model in snapshot.models.values():
        (configs := target.model_configs(model.key)).mkdir(parents=True, exist_ok=True)
        with suppress(InputError):  # It is not on this machine, so planning did not read it.
            for file in model.config_files():
                shutil.copyfile(file, configs / file.name)
                if file.name.endswith("config.json"):
                    _rewrite_file(configs / file.name, anonymiser)


def _copy_stages(plan: Plan, target: Workspace, anonymiser: Anonymiser) -> None:
    """Copy every manifest, since plans and notes rest on them, and the files that are read."""
    works = plan.single_model_work()
    trained = {stage.key for work in works for stage in work.model.trained.values()}
    goals = {goal.key: goal for work in (*plan.known_work(), *works) for goal in work.goals}
    read = with_dependencies(plan.context.used_in_planning.values()) | goals

    def keeps(stage: Stage) -> Callable[[str], bool]:
        if stage.title == "shapes":  # Generated images are nobody's, and planning hashes them.
            return lambda name: True
        if stage.key in read and stage.key not in trained:
            return lambda name: name.endswith(_RESULT_SUFFIXES)
        return lambda name: name == _SHARD_INDEX

    for stage in with_dependencies([*plan.state.requested.values(), *read.values()]).values():
        # The page would open imported regions for their boxes, if they seemed to be there.
        if stage.title != "regions" and (source := plan.cache.find_from_any_weights(stage)):
            _copy_artefact(source, stage.open(target).folder, keeps(stage), anonymiser)


def _copy_artefact(
    source: Artefact, folder: Path, keeps: Callable[[str], bool], anonymiser: Anonymiser
) -> None:
    # The command that computed a stage is named after its machine.
    manifest = anonymiser.json({k: v for k, v in source.manifest.items() if k != "command"})
    manifest["files"] = {}
    if source.permanent_failure:
        manifest["dead_end"] = anonymiser.message(source.permanent_failure)
    folder.mkdir(parents=True)
    for name in filter(keeps, source.manifest["files"]):
        (copy := folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, copy)
        # Other checksums stay, since predictions name their weights by them.
        if _rewrite_file(copy, anonymiser) and "checksums" in manifest:
            manifest["checksums"][name] = checksum(copy)
        manifest["files"][name] = copy.stat().st_size
    (folder / MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")


def _rewrite_file(file: Path, anonymiser: Anonymiser) -> bool:
    """Take the paths out of a table or a JSON file, and say whether it had any."""
    if file.suffix == ".parquet":
        table = pq.read_table(file)
        if not (clean := anonymiser.table(table)).equals(table):
            pq.write_table(clean, file)
            return True
    elif file.suffix == ".json":
        value = json.loads(file.read_bytes())
        if (clean := anonymiser.json(value)) != value:
            file.write_text(json.dumps(clean), encoding="utf-8")
            return True
    return False
