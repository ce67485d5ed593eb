"""Keys: hashes of all that can change a result, and of nothing else."""

import hashlib
import inspect
import json
from abc import ABC, abstractmethod
from typing import Any

from pydantic import BaseModel

from vqalab.errors import InputError
from vqalab.store.user_code import is_builtin, source_digest


class Keyed(ABC):
    """A value that stands in keys by its content, not by where it lies."""

    @property
    @abstractmethod
    def key(self) -> str: ...


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def key_of(value: Any) -> str:
    return digest(json.dumps(value, sort_keys=True, default=describe).encode())


def derive_seed(*parts: object) -> int:
    """A 32-bit seed that depends on all of `parts`, the same in every process."""
    return int(key_of(parts)[:8], 16)


def describe(value: Any) -> Any:
    """The JSON form of a stage's argument. A user's own code counts by its source."""
    if isinstance(value, Keyed):
        return value.key
    if isinstance(value, BaseModel):
        fields = dict(value)
        return fields if is_builtin(type(value).__module__) else [type(value), fields]
    if inspect.isclass(value) or inspect.isfunction(value):
        if is_builtin(value.__module__):
            return value.__qualname__
        if "<" in value.__qualname__:  # what it captured would be missing from the key
            raise InputError(f"{value.__qualname__}: define it at the top level of its module")
        return [value.__module__, value.__qualname__, source_digest(value.__module__)]
    raise InputError(
        f"a stage's argument cannot be a {type(value).__name__}; pass numbers, text, settings, "
        "stages, selected rows, or a file as setup.file(path)"
    )
