"""What all blocks of settings share."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo, field_validator

from vqalab.errors import InputError

Precision = Literal["auto", "float32", "bfloat16", "float16"]


class Settings(BaseModel):
    """A frozen block of settings that refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and not {bool, Any} & {kind, *get_args(kind)}:
            raise ValueError(f"cannot be {str(value).lower()}")
        return value


class Written(str):
    """Text that remembers where it was written, for error messages and relative paths."""

    place: str
    folder: Path

    @classmethod
    def at(cls, text: str, place: str, folder: Path) -> "Written":
        written = cls(text)
        written.place, written.folder = place, folder
        return written


def folder_of(text: Any) -> Path:
    """The folder that a path written as `text` is relative to."""
    return text.folder if isinstance(text, Written) else Path.cwd()


def absolute(path: str | Path) -> Path:
    # Unlike Path's, this expanduser does not raise on a slip such as `~data`.
    return (folder_of(path) / os.path.expanduser(path)).resolve()  # noqa: PTH111


def require_path(value: object, what: str) -> None:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{what} is given as a file's path, not as a {type(value).__name__}")


def _absolute(value: Any) -> Any:
    return absolute(value) if isinstance(value, str | Path) else value


def path_or_hub_name(value: Any) -> Any:
    if isinstance(value, str | Path):
        path = absolute(value)
        if path.exists() or str(value).startswith((".", "~", "/")) or path.suffix == ".txt":
            return str(path)
    return value


UserPath = Annotated[Path, BeforeValidator(_absolute)]
"""A path, relative to the study file that holds it."""

Auto = BeforeValidator(lambda value: None if value == "auto" else value)
"""Annotates a number that may be left to the hardware."""

PathOrHubName = Annotated[str, BeforeValidator(path_or_hub_name)]
"""An absolute path once validated, or else `owner/name` with an optional `@revision`."""


def without_folders(value: Any) -> Any:
    """Bundles and reports are passed on, and their maker's folders are nobody's business."""
    if isinstance(value, dict):
        return {name: without_folders(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_folders(item) for item in value]
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def cache_folder() -> Path:
    """Where this user's downloaded tools live."""
    if chosen := os.environ.get("VQALAB_CACHE"):
        return absolute(chosen)
    return absolute(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "vqalab"
