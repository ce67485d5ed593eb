"""The base class and the field types that all blocks of settings share."""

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
    def _refuse_booleans(cls, value: Any, info: ValidationInfo) -> Any:
        """Refuse `true` and `false` in other kinds of field, where pydantic would read 1 and 0."""
        kind = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and not {bool, Any} & {kind, *get_args(kind)}:
            raise ValueError(f"cannot be {str(value).lower()}")
        return value


class LocatedText(str):
    """Text that remembers where it was written, for error messages and relative paths."""

    place: str
    """The file and line, or the option, that holds the text."""
    folder: Path
    """The folder that a relative path in the text starts from."""

    @classmethod
    def at(cls, text: str, place: str, folder: Path) -> "LocatedText":
        written = cls(text)
        written.place, written.folder = place, folder
        return written


def folder_of(text: Any) -> Path:
    """Return the folder that a path written as `text` is relative to."""
    return text.folder if isinstance(text, LocatedText) else Path.cwd()


def absolute(path: str | Path) -> Path:
    """Resolve a path against the folder of the file that names it, or else the current one."""
    # Unlike Path's, this expanduser does not raise on a slip such as `~data`.
    return (folder_of(path) / os.path.expanduser(path)).resolve()  # noqa: PTH111


def require_path(value: object, what: str) -> None:
    """Raise an `InputError` unless `value` is a path. The message says `what` is expected."""
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"expected {what}, not a value of the type {type(value).__name__}")


def _resolve_if_path(value: Any) -> Any:
    return absolute(value) if isinstance(value, str | Path) else value


def path_or_hub_name(value: Any) -> Any:
    """Make `value` absolute if it exists or looks like a path, and leave a hub's name as it is."""
    if isinstance(value, str | Path):
        path = absolute(value)
        if path.exists() or str(value).startswith((".", "~", "/")) or path.suffix == ".txt":
            return str(path)
    return value


UserPath = Annotated[Path, BeforeValidator(_resolve_if_path)]
"""The type of a setting that names a file or folder. Once validated, it is an absolute `Path`.

A relative path starts from the study file that holds it, and `~` is expanded. Pass a file to a
stage through `setup.file`, so that the stage's key holds its content and not its path.

Example:
    >>> class Fixed(Family):
    ...     file: UserPath
    ...
    ...     def predict(self, setup, trained, part):
    ...         arguments = {"source": setup.file(self.file), "rows": part.select("id")}
    ...         return Stage("predict", answer_all, arguments)
"""

PathText = Annotated[
    str, BeforeValidator(lambda v: str(absolute(v)) if isinstance(v, str | Path) else v)
]
"""Like `UserPath` but text, for settings that are themselves passed to a stage."""

Auto = BeforeValidator(lambda value: None if value == "auto" else value)
"""This annotation lets a number be written as `auto`, which is read as None."""

PathOrHubName = Annotated[str, BeforeValidator(path_or_hub_name)]
"""Once validated, this is an absolute path, or `owner/name` with an optional `@revision`."""


def without_folders(value: Any) -> Any:
    """Cut every absolute path in nested settings down to its last name.

    Bundles and reports are passed on, and should not reveal their maker's folders.
    """
    if isinstance(value, dict):
        return {name: without_folders(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_folders(item) for item in value]
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def cache_folder() -> Path:
    """Return the folder for this user's downloaded tools and copies of remote files."""
    if chosen := os.environ.get("VQALAB_CACHE"):
        return absolute(chosen)
    return absolute(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "vqalab"
