"""Checking a block of a document, with errors that name the line and the cause."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from vqalab.data.settings import DataSettings, FeatureSettings
from vqalab.decoding.settings import DecodeSettings
from vqalab.errors import InputError, nearest_hint
from vqalab.metrics.settings import ScoreSettings
from vqalab.models.registry import FAMILIES
from vqalab.study.document import Document, place_of
from vqalab.training.settings import TrainSettings

Block = TypeVar("Block", bound=BaseModel)
KeyPath = Sequence[str | int]
_BARE_PLACES: list[KeyPath] = [[], ["grid"], ["search", "space"]]  # where a key needs its block


class Checker:
    def __init__(self, document: Document, source: str) -> None:
        self.document, self.source = document, source

    def error(self, path: KeyPath, cause: str) -> InputError:
        place = place_of(self.document, path) or self.source
        key = ".".join(map(str, path))
        return InputError(f"{place}: {key}: {cause}" if key else f"{place}: {cause}")

    def unknown(self, path: KeyPath, valid: Iterable[str]) -> InputError:
        name, is_study = str(path[-1]), "models" not in self.document
        if is_study and path[:-1] in _BARE_PLACES and (homes := _blocks_with(name)):
            valid = [f"{block}.{name}" for block in homes]
            return self.error(path, f"unknown key; did you mean {' or '.join(map(repr, valid))}?")
        return self.error(path, f"unknown key; {nearest_hint(name, valid)}")

    def mapping(self, path: KeyPath, value: Any) -> Document:
        if value is not None and not isinstance(value, dict):
            raise self.error(path, f"expected keys and values, not {_shown(value)}")
        return value or {}

    def validate(
        self, kind: type[Block], values: Any, path: KeyPath = (), also_valid: Iterable[str] = ()
    ) -> Block:
        try:
            return kind.model_validate(self.mapping(path, values))
        except ValidationError as error:
            # A misspelt key is also a missing one; the spelling is the useful half.
            problems = sorted(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
            raise self._explained(kind, problems[0], path, also_valid) from None

    def _explained(
        self, kind: type[BaseModel], problem: Any, path: KeyPath, also_valid: Iterable[str]
    ) -> InputError:
        # An entry's number would be that among a sweep's combinations, not the file's lines.
        location = problem["loc"]
        if kind is DecodeSettings:
            location = [step for step in location if not isinstance(step, int)]
        full = [*path, *location]
        if problem["type"] == "extra_forbidden":
            return self.unknown(full, [*fields_at(kind, location[:-1]), *also_valid])
        if problem["type"] == "missing":
            return self.error(full[:-1], f"'{full[-1]}' is missing")
        if problem["type"] == "value_error":
            return self.error(full, str(problem["ctx"]["error"]))
        if problem["type"] in ("model_type", "dict_type"):
            return self.error(full, f"expected keys and values, not {_shown(problem['input'])}")
        message = problem["msg"].removeprefix("Input ")
        return self.error(
            full, f"{message[0].lower()}{message[1:]}, not {_shown(problem['input'])}"
        )


def _blocks_with(name: str) -> list[str]:
    kinds: dict[str, Iterable[type[BaseModel]]] = {
        "data": [DataSettings],
        "features": [FeatureSettings],
        "model": FAMILIES.values(),
        "train": [TrainSettings],
        "score": [ScoreSettings],
    }
    return [block for block, own in kinds.items() if any(name in _fields(kind) for kind in own)]


def fields_at(kind: type[BaseModel], path: KeyPath) -> list[str]:
    """The valid keys at `path` inside `kind`. Steps that name no field are a dictionary's keys."""
    for step in path:
        if field := _fields(kind).get(str(step)):
            inner = _block_in(field.annotation)
            if inner is None:
                return []
            kind = inner
    return list(_fields(kind))


def _fields(kind: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field for name, field in kind.model_fields.items()}


def _block_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_block_in, get_args(annotation))), None)


def _shown(value: Any) -> str:
    return "nothing" if value is None else repr(value)[:80]
