"""Checking a block of a document, with errors that name the line and the cause."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from vqalab.data.settings import DataSettings, FeatureSettings
from vqalab.decoding.settings import DecodeSettings
from vqalab.errors import InputError, nearest_hint
from vqalab.metrics.settings import ScoreSettings
from vqalab.models.registry import FAMILIES
from vqalab.study.document import Document, place_of
from vqalab.study.schema import Resources
from vqalab.training.settings import TrainSettings

KeyPath = Sequence[str | int]
"""The keys and list indices that lead from the top of a document to one value."""

# In these places, users often leave out a setting's block, and write `lr` for `train.lr`.
_PATHS_OF_FULL_KEYS: list[KeyPath] = [[], ["grid"], ["search", "space"]]

# For these kinds of error, pydantic's own words are a Python programmer's.
_EXPECTED = {
    **dict.fromkeys(["model_type", "dict_type"], "keys and values"),
    **dict.fromkeys(["list_type", "tuple_type"], "a list in [ ]"),
    **dict.fromkeys(["int_type", "int_parsing", "int_from_float"], "an integer"),
    **dict.fromkeys(["float_type", "float_parsing"], "a number"),
    **dict.fromkeys(["bool_type", "bool_parsing"], "true or false"),
    "path_type": "a path",
    "too_short": "{min_length} or more values",
    "too_long": "at most {max_length} values",
}


@dataclass(frozen=True)
class BlockChecker:
    """Validates the blocks of one document, and words the errors in it for the user."""

    document: Document
    source: str
    """Errors name this, usually the file, when they cannot name a line."""

    def error(self, path: KeyPath, cause: str) -> InputError:
        """Return an error such as `study.yaml, line 3: train.lr: <cause>`."""
        place = place_of(self.document, path) or self.source
        key = ".".join(map(str, path))
        is_named = not key or place == f"--set {key}"
        return InputError(f"{place}: {cause}" if is_named else f"{place}: {key}: {cause}")

    def unknown_key(self, path: KeyPath, valid: Iterable[str]) -> InputError:
        """Return the error for an unknown key, which suggests the key that may be meant."""
        name = str(path[-1])
        is_study = "models" not in self.document  # Otherwise it is a deployment file.
        keys = _full_keys(name) if is_study and path[:-1] in _PATHS_OF_FULL_KEYS else []
        if "resources" in (valid := list(valid)) and name in Resources.model_fields:
            keys.append(f"resources.{name}")
        if keys:
            return self.error(path, f"unknown key; did you mean {' or '.join(map(repr, keys))}?")
        return self.error(path, f"unknown key; {nearest_hint(name, valid)}")

    def as_mapping(self, path: KeyPath, value: Any) -> Document:
        """Return `value`, which must be a mapping. An absent block counts as an empty one."""
        if value is not None and not isinstance(value, dict):
            raise self.error(path, f"expected keys and values, not {_quote(value)}")
        return value or {}

    def validate[Block: BaseModel](
        self, kind: type[Block], values: Any, path: KeyPath = (), also_valid: Iterable[str] = ()
    ) -> Block:
        """Return `values`, the block at `path`, as settings of this kind.

        `also_valid` lists further keys of the block, which may be suggested for an unknown one.
        """
        try:
            return kind.model_validate(self.as_mapping(path, values))
        except ValidationError as error:
            # A misspelt key is both unknown and missing, and the unknown spelling tells more.
            problem = min(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
            raise self._reword(kind, problem, path, also_valid) from None

    def _reword(
        self, kind: type[BaseModel], problem: Any, path: KeyPath, also_valid: Iterable[str]
    ) -> InputError:
        """Turn one of pydantic's errors into ours."""
        location = list(problem["loc"])
        if kind is DecodeSettings:
            # An index here counts a sweep's expanded combinations, not the entries in the file.
            location = [step for step in location if not isinstance(step, int)]
        # Pydantic also names a list's index, and marks a mistake in a dictionary's key.
        is_in_list = bool(location) and isinstance(location[-1], int)
        if is_in_list or location[-1:] == ["[key]"]:
            location = location[:-1]
        path, given = [*path, *location], _quote(problem["input"])
        limits = problem.get("ctx", {})
        if problem["type"] == "extra_forbidden":
            further = also_valid if len(location) == 1 else ()
            return self.unknown_key(path, [*fields_at(kind, location[:-1]), *further])
        if problem["type"] == "missing" and is_in_list:
            return self.error(path, f"{given} has too few values")
        if problem["type"] == "missing":
            return self.error(path[:-1], f"'{path[-1]}' is missing")
        if problem["type"] == "value_error":
            return self.error(path, str(problem["ctx"]["error"]))
        if expected := _EXPECTED.get(problem["type"]):
            return self.error(path, f"expected {expected.format(**limits)}, not {given}")
        message = problem["msg"].removeprefix("Input ")
        return self.error(path, f"{message[0].lower()}{message[1:]}, not {given}")


def fields_at(kind: type[BaseModel], path: KeyPath) -> list[str]:
    """Return the valid keys at `path` in `kind`. A step that is no field is a dictionary's key."""
    for step in path:
        if field := _fields(kind).get(str(step)):
            inner = _settings_class_in(field.annotation)
            if inner is None:
                return []
            kind = inner
    return list(_fields(kind))


def _full_keys(name: str) -> list[str]:
    """Return the dotted keys of the settings called `name`, such as `train.lr` for `lr`."""
    classes: dict[str, Iterable[type[BaseModel]]] = {
        "data": [DataSettings],
        "features": [FeatureSettings],
        "model": FAMILIES.values(),
        "train": [TrainSettings],
        "score": [ScoreSettings],
    }
    return [f"{b}.{name}" for b in classes if any(name in _fields(kind) for kind in classes[b])]


def _fields(kind: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field for name, field in kind.model_fields.items()}


def _settings_class_in(annotation: Any) -> type[BaseModel] | None:
    """Return the first settings class in a type such as `dict[str, Range] | None`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_settings_class_in, get_args(annotation))), None)


def _quote(value: Any) -> str:
    return "nothing" if value is None else repr(value)[:80]
