"""The objects in each image, with their attributes: detected, or read from a user's file."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, model_validator

from vqalab.data.locators import coco_id
from vqalab.data.tables.cells import as_id, as_texts
from vqalab.data.tables.records import read_records
from vqalab.errors import InputError, named
from vqalab.settings import PathOrHubName, Settings, UserPath
from vqalab.store.artefact import Artefact
from vqalab.store.files import HashedFile
from vqalab.store.keys import Keyed, key_of
from vqalab.store.work_item import StageRun

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
_IMAGE_COLUMNS = ("image", "image_id", "img_id", "file_name", "img_fn")
_OBJECT_COLUMNS = ("objects", "labels", "classes")


class ObjectSettings(Settings):
    file: UserPath | None = None
    """A table of images and their objects. Without one, `detector` finds them."""
    detector: PathOrHubName = DEFAULT_DETECTOR
    threshold: float = Field(0.5, gt=0, lt=1)
    size: int | None = Field(None, ge=32, le=2048)
    """The shorter side that the detector sees; by default its own."""
    most: int = Field(30, ge=1)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.file and (idle := sorted(self.model_fields_set - {"file", "most"})):
            raise ValueError(f"'{idle[0]}' has no effect with a file of objects")
        return self


@dataclass(frozen=True)
class ObjectReader:
    shards: Sequence[Artefact]

    def of(self, digests: Iterable[str]) -> list[list[str]]:
        """Each image's distinct objects, the surest first."""
        found: dict[str, list[str]] = {}
        for shard in self.shards:
            found.update(zip(shard.json("images"), shard.json("objects"), strict=True))
        return [found[digest] for digest in digests]


@dataclass(frozen=True)
class ImageNames(Keyed):
    names: Mapping[str, Sequence[str]]
    """What the datasets call each image, by its digest."""
    ambiguous: Sequence[str] = ()
    """Spellings that fit different images, here or in another part."""

    @property
    def key(self) -> str:
        return key_of([self.names, self.ambiguous])

    def matched(self, listed: Container[str], file: object, advice: str = "") -> dict[str, str]:
        """What `file` calls each image, by its digest."""
        found, missing = {}, []
        for digest, names in self.names.items():
            record = next((own for name in names for own in spellings(name) if own in listed), None)
            if record in self.ambiguous:
                raise InputError(
                    f"{file}: '{record}' could mean several images; name them by distinct paths"
                )
            missing += [names[0]] * (record is None)
            found[digest] = record or ""
        if missing:
            count = f"{len(missing):,} images"
            raise InputError(f"{file}: has no record of {count}: {named(missing)}{advice}")
        return found


def import_objects(run: StageRun, file: HashedFile, images: ImageNames) -> dict[str, Any]:
    listed = _read(file)
    records = images.matched(listed, file.file, ". An image without objects needs a record too")
    objects = [listed[record] for record in records.values()]
    run.output.save_json("images", list(images.names))
    run.output.save_json("objects", objects)
    return {"content": key_of(objects)}


def spellings(name: str) -> tuple[str, str]:
    """How a file of objects may call an image, the closer first."""
    return identity(name), name.rpartition("/")[2]


def identity(name: str) -> str:
    name = name.replace("\\", "/").removeprefix("./")
    return coco_id(name) or (str(int(name)) if name.isdecimal() else name)


def _read(source: HashedFile) -> dict[str, list[str]]:
    file, problems = source.file, list[str]()
    listed: dict[str, list[str]] = {}
    for place, values in read_records(file, [_IMAGE_COLUMNS, _OBJECT_COLUMNS], problems):
        try:
            column = next((name for name in (*_IMAGE_COLUMNS, "id") if name in values), "image")
            if not (image := identity(as_id(values.get(column), column))):
                raise ValueError("no image")
            if listed.setdefault(image, objects := _phrases(values)) != objects:
                raise ValueError(f"image {image} has an earlier record; list its objects in one")
        except ValueError as error:
            problems.append(f"{file}, {place}: {error}")
    if listed and not any(listed.values()):
        problems.append(f"{file}: no record has a value in the column {_OBJECT_COLUMNS[0]}")
    InputError.raise_for(problems)
    return listed


def _phrases(values: dict[str, Any]) -> list[str]:
    """Each object after its attribute, such as "red bus"."""
    # An object from ids to lists arrives as texts.
    column = next((name for name in (*_OBJECT_COLUMNS, "text") if name in values), "objects")
    objects, attributes = _items(values, column), _items(values, "attributes")
    if any(attributes) and len(attributes) != len(objects):
        raise ValueError(
            f"{len(objects)} objects but {len(attributes)} attributes; give one for each, "
            "which may be empty"
        )
    if objects and all(name.isdecimal() for name in objects):
        raise ValueError("the objects are class numbers; give their names")
    pairs = zip(attributes if any(attributes) else [""] * len(objects), objects, strict=True)
    return list(dict.fromkeys(f"{own} {name}".strip().lower() for own, name in pairs if name))


def _items(values: dict[str, Any], column: str) -> list[str]:
    cell = values.get(column)
    if isinstance(cell, str) and "|" not in cell and not cell.lstrip().startswith("["):
        cell = cell.replace(";", ",").split(",")
    return as_texts(cell, column)
