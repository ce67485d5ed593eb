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
from vqalab.store.files import File, HashedFile
from vqalab.store.keys import Keyed, key_of
from vqalab.store.work_item import StageRun

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
_IMAGE_COLUMNS = ("image", "image_id", "img_id", "file_name", "img_fn")
_OBJECT_COLUMNS = ("objects", "labels", "classes")


class ObjectSettings(Settings):
    """The `model.objects` block: where the objects in a model's prompt come from."""

    file: UserPath | None = None
    """A table of images and their objects. Without one, `detector` finds them."""
    detector: PathOrHubName = DEFAULT_DETECTOR
    threshold: float = Field(0.5, gt=0, lt=1)
    size: int | None = Field(None, ge=32, le=2048)
    """The length to which an image's shorter side is resized, by default the detector's own."""
    most: int = Field(30, ge=1)
    """At most this many of an image's objects go into the prompt."""

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if self.file and (unused := sorted(self.model_fields_set - {"file", "most"})):
            raise ValueError(f"'{unused[0]}' has no effect with a file of objects")
        return self


@dataclass(frozen=True)
class ObjectReader:
    """The stored objects of some images, as a stage's function receives them."""

    shards: Sequence[Artefact]

    def of(self, digests: Iterable[str]) -> list[list[str]]:
        """Return each image's distinct objects, the most confident first."""
        found: dict[str, list[str]] = {}
        for shard in self.shards:
            found.update(zip(shard.json("images"), shard.json("objects"), strict=True))
        return [found[digest] for digest in digests]


@dataclass(frozen=True)
class ImageNames(Keyed):
    """The names by which a user's file of objects or regions may refer to some images."""

    names: Mapping[str, Sequence[str]]
    """The names that the datasets give each image, by its digest."""
    ambiguous: Sequence[str] = ()
    """The spellings that fit different images, here or in another part."""

    @property
    def key(self) -> str:
        return key_of([self.names, self.ambiguous])

    def match(self, listed: Container[str], file: object, advice: str = "") -> dict[str, str]:
        """Return the name under which `file` lists each image, by its digest.

        An image that is not listed raises an `InputError`, whose message ends with `advice`.
        """
        found, missing = {}, []
        for digest, names in self.names.items():
            candidates = (spelling for name in names for spelling in spellings(name))
            record = next((spelling for spelling in candidates if spelling in listed), None)
            if record in self.ambiguous:
                raise InputError(
                    f"{file}: '{record}' could mean several images; name them by distinct paths"
                )
            if record is None:
                missing.append(names[0])
            else:
                found[digest] = record
        if missing:
            count = f"{len(missing):,} images"
            raise InputError(f"{file}: has no record of {count}: {named(missing)}{advice}")
        return found


def import_objects(run: StageRun, file: HashedFile, images: ImageNames) -> dict[str, Any]:
    """Save the objects that a user's file lists for `images`. The fact `content` is their hash."""
    listed = _read_objects(file.file)
    records = images.match(listed, file.file, ". An image without objects needs a record too")
    objects = [listed[record] for record in records.values()]
    run.output.save_json("images", list(images.names))
    run.output.save_json("objects", objects)
    return {"content": key_of(objects)}


def spellings(name: str) -> tuple[str, str]:
    """Return the names that a user's file may give an image: its whole path, then its file name."""
    return canonical_name(name), name.rpartition("/")[2]


def canonical_name(name: str) -> str:
    """Return the form in which names are compared: a COCO id, a plain number or a tidy path."""
    name = name.replace("\\", "/").removeprefix("./")
    return coco_id(name) or (str(int(name)) if name.isdecimal() else name)


def _read_objects(file: File) -> dict[str, list[str]]:
    """Return the objects that a table lists, by their image's canonical name."""
    problems: list[str] = []
    listed: dict[str, list[str]] = {}
    for place, values in read_records(file, [_IMAGE_COLUMNS, _OBJECT_COLUMNS], problems):
        try:
            column = next((name for name in (*_IMAGE_COLUMNS, "id") if name in values), "image")
            if not (image := canonical_name(as_id(values.get(column), column))):
                raise ValueError("no image")
            if listed.setdefault(image, objects := _object_phrases(values)) != objects:
                raise ValueError(f"image {image} has an earlier record; list its objects in one")
        except ValueError as error:
            problems.append(f"{file}, {place}: {error}")
    if listed and not any(listed.values()):
        problems.append(f"{file}: no record has a value in the column {_OBJECT_COLUMNS[0]}")
    InputError.raise_for(problems)
    return listed


def _object_phrases(values: dict[str, Any]) -> list[str]:
    """Return a record's distinct objects, each after its attribute, as in "red bus"."""
    # A JSON file that maps image ids to lists gives its lists in the column `text`.
    column = next((name for name in (*_OBJECT_COLUMNS, "text") if name in values), "objects")
    objects, attributes = _list_cell(values, column), _list_cell(values, "attributes")
    if any(attributes) and len(attributes) != len(objects):
        raise ValueError(
            f"{len(objects)} objects but {len(attributes)} attributes; give one for each, "
            "which may be empty"
        )
    if objects and all(name.isdecimal() for name in objects):
        raise ValueError("the objects are class numbers; give their names")
    pairs = zip(attributes if any(attributes) else [""] * len(objects), objects, strict=True)
    phrases = (f"{attribute} {name}".strip().lower() for attribute, name in pairs if name)
    return list(dict.fromkeys(phrases))


def _list_cell(values: dict[str, Any], column: str) -> list[str]:
    """Return the items in a cell, which may also be separated by commas or semicolons."""
    cell = values.get(column)
    if isinstance(cell, str) and "|" not in cell and not cell.lstrip().startswith("["):
        cell = cell.replace(";", ",").split(",")
    return as_texts(cell, column)
