"""The part of a pack that a colleague reads and reruns: the study, its code and its versions."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from vqalab.errors import InputError
from vqalab.packs.anonymous import Anonymiser
from vqalab.settings import LocatedText, Settings, absolute
from vqalab.study.document import plain
from vqalab.study.plan import Plan
from vqalab.study.recipe import Recipe
from vqalab.study.records import StudyRecord
from vqalab.study.study import Study

STUDY, SETTINGS, REQUIREMENTS, README = (
    "study.yaml", "settings.yaml", "requirements.txt", "README.md",
)  # fmt: skip
_COMMIT_IN_CACHE = re.compile(r"/snapshots/([0-9a-f]{40})/")
_README = """\
# {name}

This is a study packed by vqalab {version}, with its results. `report/report.html` shows them.

To work out the tables again from each question's stored scores, which needs that release
of vqalab and no data:

    vqalab report study.yaml --workspace results

To run the study again from the start, in a workspace of its own:

    pip install -r requirements.txt
    vqalab run study.yaml
{inputs}{code}"""


def input_paths(study: Study) -> set[tuple[str, Path]]:
    """Return every file and folder that the study's settings name, with its setting's name."""
    recipes = [row.recipe for row in study.rows]
    for key, space in study.schema.search.space.items() if study.schema.search else ():
        for choice in space.choice or ():
            recipes += [study.tuned_recipe(row, {key: choice}) for row in study.rows]
    blocks = (block for recipe in recipes for block in _blocks_of(recipe))
    written = {
        (name, absolute(text)) for names, text in _texts_in(study.document) for name in names
    }
    return {pair for block in blocks for pair in _paths_in("", block)} & written


def write_study_files(
    plan: Plan, record: StudyRecord, anonymiser: Anonymiser, folder: Path
) -> dict[str, str]:
    """Write the files, and return the pack's text for each input whose name has changed."""
    study, inputs = plan.study, input_paths(plan.study)
    renamed = {str(path): f"./{place}" for path, place in anonymiser.places.items()}
    renamed |= _pinned_datasets(record)

    def rewrite(value: Any, names: tuple[str, ...] = ()) -> Any:
        if isinstance(value, dict):
            return {k: rewrite(item, (*names, *k.split("."))) for k, item in value.items()}
        if isinstance(value, list):
            return [rewrite(item, names) for item in value]
        # A name or a label may happen to be spelled as a folder is, so the setting counts too.
        if _may_be_path(value) and any((name, absolute(value)) in inputs for name in names):
            return renamed[str(absolute(value))]
        return renamed.get(value, value) if "path" in names and isinstance(value, str) else value

    # Trackers name the author's servers and accounts, and change no result.
    settings = {k: v for k, v in study.document.items() if k not in ("name", "track", "pinned")}
    _write_yaml(folder / SETTINGS, rewrite(settings))
    pinned = {"precision": plan.precision, "models": _pinned_models(plan)}
    # The settings are inherited, since those that the author inherited may go unused.
    _write_yaml(folder / STUDY, {"name": study.name, "extends": SETTINGS, "pinned": pinned})
    code = _write_code(study, folder)
    (folder / REQUIREMENTS).write_text("".join(_requirements(record)), encoding="utf-8")
    (folder / README).write_text(_readme(study, anonymiser, code), encoding="utf-8")
    return renamed


def _blocks_of(recipe: Recipe) -> list[Settings]:
    return [*recipe.data.datasets, recipe.features, recipe.model, recipe.score]


def _paths_in(name: str, value: Any) -> Iterator[tuple[str, Path]]:
    if isinstance(value, Settings):
        for field, item in value:
            yield from _paths_in(field, item)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _paths_in(name, item)
    # A prompt may start with a slash, as "/no_think" does.
    elif isinstance(value, Path) or (_is_resolved(value) and len(Path(value).parts) > 2):
        yield name, Path(value)


def _is_resolved(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("/")


def _texts_in(value: Any, names: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each text that could be a path, after the keys that lead to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _texts_in(item, (*names, *key.split(".")))
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item, names)
    elif _may_be_path(value):
        yield names, value


def _may_be_path(value: Any) -> bool:
    return isinstance(value, LocatedText) and len(value) < 4096 and value.isprintable()


def _pinned_models(plan: Plan) -> list[dict[str, str]]:
    models = sorted(plan.context.snapshot.models.items())
    return [{"name": n, "revision": m.revision} for n, m in models if not Path(n).is_absolute()]


def _pinned_datasets(record: StudyRecord) -> dict[str, str]:
    """Return `owner/name@commit` for each dataset from the hub, by its name in the study."""
    pinned = {}
    for dataset in {dataset for cell in record.cells for dataset in cell.data.datasets}:
        if isinstance(name := dataset.settings.path, str):
            files = (file for split in dataset.source.files.values() for file in split.values())
            if found := _COMMIT_IN_CACHE.search(next(files).file.path):
                pinned[name] = f"{name.partition('@')[0]}@{found[1]}"
    return pinned


def _write_yaml(file: Path, document: dict[str, Any]) -> None:
    yaml = YAML(pure=True)  # This dumper keeps the order of the keys, and so of the rows.
    yaml.width = 4096
    yaml.dump(plain(document), file)


def _write_code(study: Study, folder: Path) -> list[Path]:
    """Copy the user's modules unchanged, since their bytes are in the results' keys."""
    files: dict[Path, bytes] = {}
    for code in study.reader.user_code.values():
        for path, content in code.files().items():
            if files.setdefault(path, content) != content:
                raise InputError(f"the study uses two modules at {path}, and a pack holds only one")
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
    return sorted(files)


def _requirements(record: StudyRecord) -> Iterator[str]:
    """Yield a line for each library, with the version that computed the latest stage."""
    manifests = (stage.artefact.manifest for stage in record.stages.values())
    versions = defaultdict(list)
    for manifest in sorted(manifests, key=lambda manifest: manifest["finished"]):
        for name, release in manifest["libraries"].items():
            versions[name].append(release)
    yield f"# For vqalab {version('vqalab')}, which is installed as its own README says.\n"
    versions.pop("vqalab", None)
    for name, releases in sorted(versions.items()):
        public = releases[-1].partition("+")[0]  # A build such as +cu128 suits only some machines.
        others = sorted(set(releases) - {public})
        yield f"{name}=={public}" + (f"  # computed with {', '.join(others)}\n" if others else "\n")


def _readme(study: Study, anonymiser: Anonymiser, code: list[Path]) -> str:
    inputs = warning = ""
    if settings := {anonymiser.places[path]: name for name, path in sorted(input_paths(study))}:
        inputs = "\nFirst put or link these inputs here, with a table's images beside it:\n\n"
        inputs += "".join(f"- `{place}` ({name})\n" for place, name in sorted(settings.items()))
        inputs += (
            '\nYour data is the same if its hashes under "How it was made" in the report are.\n'
        )
    if code:
        names = ", ".join(f"`{path}`" for path in code)
        warning = (
            f"\nBoth `report` and `run` execute the author's code in {names}. Read it first.\n"
        )
    return _README.format(name=study.name, version=version("vqalab"), inputs=inputs, code=warning)
