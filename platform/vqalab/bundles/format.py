"""Reads and writes a bundle's files, none of which is a pickle.

A bundle is an index, `bundle.json`, and the components that the index refers to. A component is a
stage's artefact, a pretrained model, a table of word vectors, or the source of a user's own family.
Each lies in a folder under `parts/` that is named by the digest of its files.
"""

import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from vqalab.data.word_vectors import VectorTable
from vqalab.errors import InputError, named
from vqalab.settings import absolute
from vqalab.store.artefact import MANIFEST, Artefact, Draft
from vqalab.store.bundle_index import (
    FORMAT_VERSION,
    INDEX,
    REFERENCE,
    BundleIndex,
    component_folder,
    opened_index,
)
from vqalab.store.files import File, HashedFile, file_digest
from vqalab.store.keys import Keyed, digest, key_of
from vqalab.store.planning import PlanContext
from vqalab.store.pretrained import Pretrained
from vqalab.store.stage import Stage

BEST = "best"
"""Given in place of a variant, this names the study's best row on validation."""


@dataclass(frozen=True)
class Code(Keyed):
    """A user's modules, by their paths below the folder from which they are imported."""

    files: Mapping[Path, bytes]

    @property
    def key(self) -> str:
        return key_of({path.as_posix(): digest(source) for path, source in self.files.items()})


# A reference to a component has one of these as its `kind`. One to a model or to word vectors also
# has its `source`, which is the key that it had in its study.
_Component = Stage | Pretrained | HashedFile | Code
_KINDS = {Stage: "stage", Pretrained: "model", HashedFile: "word-vectors", Code: "code"}


@dataclass(frozen=True)
class Bundle:
    """The contents of a bundle's index. Opening a bundle loads no weights."""

    folder: Path
    digest: str
    """The digest of the index. It covers the whole bundle, as components are named by content."""
    name: str
    card: dict[str, Any]
    """Where the model came from, and its scores."""
    members: list[dict[str, Any]]
    """Each member's `name`, `predictor` and `arguments`. A single model is its only member.

    A member may also have the `columns` that it reads, and has the questions that it has `seen`
    where they are known. One of a user's family has its `code`: the `family` as `module:Class`, its
    `settings`, the `folder` of its modules, and whether it `explains`.
    """
    is_ensemble: bool
    weights: list[float] | None
    """The members' weights in a mean, or None if their probabilities are multiplied."""
    vectors: Pretrained | VectorTable | None
    """The word vectors with which the study mapped answers to choices, if it did."""
    files: list[Path]
    index: BundleIndex

    @classmethod
    def open(cls, location: str | Path) -> "Bundle":
        """Read the index, and check that every file that it lists has the right size."""
        with opened_index(location) as (text, index):
            folder, content = absolute(location), index["content"]
            files, raw = [folder / name for name in index["files"]], BundleIndex(folder, content)
            return cls(folder, digest(text), files=files, index=raw, **_unpack(content, folder))

    def verify(self) -> None:
        """Read every byte, and raise `InputError` if a component no longer matches its name."""
        depth = len(self.folder.parts) + 2
        for steps, group in groupby(sorted(self.files), key=lambda file: file.parts[:depth]):
            component, files = Path(*steps), list(group)
            is_stage = component / MANIFEST in files
            is_intact = _content_name(component, files) == component.name
            if not is_intact or (is_stage and not Artefact.in_folder(component).is_whole()):
                names = named([file.name for file in files])
                raise InputError(
                    f"{component}: one of the files {names} is damaged; copy or export the "
                    "bundle again"
                )


def write_bundle(folder: Path, content: Mapping[str, Any], context: PlanContext) -> None:
    """Write `content`, the fields of a `Bundle`, and copy each component that it mentions once."""
    names: dict[str, str] = {}

    def pack(value: Any) -> Any:
        if isinstance(value, _Component):
            if (key := key_of(value)) not in names:
                _copy_component(value, component := folder / "parts" / key, context)
                names[key] = _rename_by_content(component)
            reference = {REFERENCE: names[key], "kind": _KINDS[type(value)]}
            return (
                reference if isinstance(value, Stage | Code) else reference | {"source": value.key}
            )
        if isinstance(value, Mapping | BaseModel):
            return {name: pack(item) for name, item in dict(value).items()}
        return [pack(item) for item in value] if isinstance(value, list | tuple) else value

    index = {"format": FORMAT_VERSION, "content": pack(content)}
    files = _files_in(folder / "parts")
    index["files"] = {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}
    (folder / INDEX).write_text(json.dumps(index, indent=1), encoding="utf-8")


def _copy_component(value: _Component, to: Path, context: PlanContext) -> None:
    to.mkdir(parents=True)
    if isinstance(value, HashedFile):
        VectorTable.write(value.file, to)
    elif isinstance(value, Pretrained):
        value.copy_to(to)
    elif isinstance(value, Code):
        for path, source in value.files.items():
            (to / path).parent.mkdir(parents=True, exist_ok=True)
            (to / path).write_bytes(source)
    else:
        cache = context.cache
        # Exporting may compute a light stage that is missing, but it never trains.
        if any(stage.kind != "light" for stage in cache.missing([value]).values()):
            raise InputError(
                f"{cache.artefact(value).place}: this part of the model is missing or damaged; "
                "`vqalab run` the study to restore it, and export again"
            )
        artefact = context.compute(value)
        for name in artefact.manifest["files"]:
            (to / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(artefact / name, to / name)
        Draft(to).save_json(Path(MANIFEST).stem, artefact.manifest)


def _files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.is_file())


def _content_name(component: Path, files: Iterable[Path]) -> str:
    by_name = {file.relative_to(component).as_posix(): File(str(file)) for file in files}
    return key_of({name: file_digest(file) for name, file in by_name.items() if name != MANIFEST})


def _rename_by_content(component: Path) -> str:
    """Name a component by its content, so that loaded bundles can share it. Return that name."""
    target = component.with_name(_content_name(component, _files_in(component)))
    if target.exists():
        shutil.rmtree(component)
    else:
        component.rename(target)
    return target.name


def _unpack(value: Any, folder: Path) -> Any:
    """Return a value from the index, with each reference replaced by the component it names."""
    if isinstance(value, list):
        return [_unpack(item, folder) for item in value]
    if not isinstance(value, dict):
        return value
    if REFERENCE not in value:
        return {name: _unpack(item, folder) for name, item in value.items()}
    component = component_folder(folder, value)
    if value["kind"] == "code":
        return component
    if value["kind"] == "model":
        return Pretrained(str(component), component.name)
    return Artefact.in_folder(component) if value["kind"] == "stage" else VectorTable(component)
