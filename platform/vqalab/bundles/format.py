"""A bundle's files: `bundle.json`, and the parts that it refers to. None is a pickle or code."""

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
from vqalab.settings import absolute, require_path
from vqalab.store.artefact import MANIFEST, Artefact, Draft
from vqalab.store.files import File, HashedFile, file_digest
from vqalab.store.keys import digest, key_of
from vqalab.store.planning import PlanContext
from vqalab.store.pretrained import Pretrained
from vqalab.store.stage import Stage

FORMAT_VERSION = 1
INDEX = "bundle.json"
BEST = "best"
"""In place of a variant: the study's best row on validation."""
_PART = "$part"


@dataclass(frozen=True)
class Bundle:
    folder: Path
    digest: str
    """Of its index, which names each part by its content."""
    name: str
    card: dict[str, Any]
    members: list[dict[str, Any]]
    """Each has a `name`, a `predictor` and its `arguments`. A single model has one."""
    is_ensemble: bool
    weights: list[float] | None
    vectors: Pretrained | VectorTable | None
    """With which its study mapped answers to choices."""
    files: list[Path]

    @classmethod
    def open(cls, location: str | Path) -> "Bundle":
        require_path(location, "a bundle")
        folder = absolute(location)
        try:
            index = json.loads(text := (folder / INDEX).read_bytes())
            if index["format"] != FORMAT_VERSION:
                raise InputError(
                    f"{location}: this bundle has format {index['format']} and this vqalab reads "
                    f"format {FORMAT_VERSION}; upgrade vqalab"
                )
            for name, size in index["files"].items():
                if not (file := folder / name).is_file() or file.stat().st_size != size:
                    raise InputError(f"{file}: missing or cut short; copy the bundle again")
            files = [folder / name for name in index["files"]]
            return cls(folder, digest(text), files=files, **_opened(index["content"], folder))
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{location}: not a bundle; `vqalab export` makes one") from None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise InputError(f"{folder / INDEX}: damaged") from None

    def check(self) -> None:
        """Read all its bytes. Each part is named by its content, so damage shows."""
        for part, listed in groupby(sorted(self.files), key=lambda file: file.parent):
            files = list(listed)
            is_stage = part / MANIFEST in files
            if _content_name(files) != part.name or (
                is_stage and not Artefact.in_folder(part).is_whole()
            ):
                names = named([file.name for file in files])
                raise InputError(f"{part}: one of {names} is damaged; copy the bundle again")


def write_bundle(folder: Path, content: Mapping[str, Any], context: PlanContext) -> None:
    """`content` has the fields of a `Bundle`. What its values refer to is copied, once each."""
    names: dict[str, str] = {}

    def packed(value: Any) -> Any:
        if isinstance(value, Stage | Pretrained | HashedFile):
            if (key := key_of(value)) not in names:
                _copy(value, part := folder / "parts" / key, context)
                names[key] = _named_by_content(part)
            kinds = {Stage: "stage", Pretrained: "model", HashedFile: "word-vectors"}
            return {_PART: names[key], "kind": kinds[type(value)]}
        if isinstance(value, Mapping | BaseModel):
            return {name: packed(item) for name, item in dict(value).items()}
        return [packed(item) for item in value] if isinstance(value, list | tuple) else value

    index = {"format": FORMAT_VERSION, "content": packed(content)}
    files = (file for file in sorted(folder.glob("parts/*/*")))
    index["files"] = {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}
    (folder / INDEX).write_text(json.dumps(index, indent=1), encoding="utf-8")


def _copy(value: Stage | Pretrained | HashedFile, part: Path, context: PlanContext) -> None:
    part.mkdir(parents=True)
    if isinstance(value, HashedFile):
        VectorTable.write(value.file, part)
    elif isinstance(value, Pretrained):
        value.copy_to(part)
    else:
        if any(stage.kind != "light" for stage in context.cache.missing([value]).values()):
            raise InputError(
                f"{context.cache.artefact(value).place}: not whole; run the study again"
            )
        artefact = context.compute(value)
        for name in artefact.manifest["files"]:
            shutil.copyfile(artefact / name, part / name)
        Draft(part).save_json(Path(MANIFEST).stem, artefact.manifest)


def _content_name(files: Iterable[Path]) -> str:
    return key_of({f.name: file_digest(File(str(f))) for f in files if f.name != MANIFEST})


def _named_by_content(part: Path) -> str:
    """Loaded bundles share the parts that have one name."""
    name = _content_name(part.iterdir())
    if (twin := part.with_name(name)).exists():
        shutil.rmtree(part)
    else:
        part.rename(twin)
    return name


def _opened(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_opened(item, folder) for item in value]
    if not isinstance(value, dict):
        return value
    if _PART not in value:
        return {name: _opened(item, folder) for name, item in value.items()}
    if not (name := value[_PART]).isalnum():  # so that it cannot lead out of the bundle
        raise ValueError(name)
    part = folder / "parts" / name
    if value["kind"] == "model":
        return Pretrained(str(part), name)
    return Artefact.in_folder(part) if value["kind"] == "stage" else VectorTable(part)
