"""Keys: hashes of all that can change a result, and of nothing else."""

import hashlib
import inspect
import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from vqalab.errors import InputError
from vqalab.store.user_code import is_builtin, source_digest


class Keyed(ABC):
    """A value that stands in keys by its content, not by where it lies."""

    @property
    @abstractmethod
    def key(self) -> str:
        """The text that stands for this value in the key of a stage that takes it."""


@dataclass(frozen=True)
class AddedLater:
    """Annotates a setting that an earlier release lacked, with the value that acts as it did.

    The setting stays out of keys while it has that value, so stored results are still found:

        label_smoothing: Annotated[float, AddedLater(0.0)] = 0.1
    """

    old_value: Any


def added_later(name: str, value: Any, *, old_value: Any) -> dict[str, Any]:
    """Return `{name: value}` for a stage's arguments, or nothing if the value is the old one.

    This keeps a new argument out of keys as `AddedLater` does a setting. The stage's function must
    have `old_value` as that argument's default.
    """
    return {} if value == old_value else {name: value}


def digest(content: bytes) -> str:
    """Return the first 32 hexadecimal digits of the content's SHA-256."""
    return hashlib.sha256(content).hexdigest()[:32]


def key_of(value: Any) -> str:
    """Return a hash of any value that can be a stage's argument, whatever its keys' order."""
    return digest(json.dumps(value, sort_keys=True, default=json_for_key).encode())


def derive_seed(*parts: object) -> int:
    """Return a 32-bit seed that depends on all of `parts`, the same in every process."""
    return int(key_of(parts)[:8], 16)


def keyed_fields(settings: BaseModel) -> dict[str, Any]:
    """Return the settings that enter keys: all but those `AddedLater` that have their old value."""
    marks = {name: field.metadata for name, field in type(settings).model_fields.items()}
    return {name: value for name, value in settings if AddedLater(value) not in marks.get(name, ())}


def json_for_key(value: Any) -> Any:
    """Return what a key holds for a value that JSON lacks. A user's code counts by its source."""
    if isinstance(value, Keyed):
        return value.key
    if isinstance(value, BaseModel):
        fields = keyed_fields(value)
        return fields if is_builtin(type(value).__module__) else [type(value), fields]
    if inspect.isclass(value) or inspect.isfunction(value):
        if is_builtin(value.__module__):
            return value.__qualname__
        if "<" in value.__qualname__:  # The variables that it captured would not be in the key.
            raise InputError(f"{value.__qualname__}: define it at the top level of its module")
        return [value.__module__, value.__qualname__, source_digest(value)]
    raise InputError(
        f"a stage's argument cannot be a {type(value).__name__}; pass numbers, text, settings, "
        "stages, selected rows, or a file as setup.file(path)"
    )
