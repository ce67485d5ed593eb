"""What all blocks of settings share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

Precision = Literal["auto", "float32", "bfloat16", "float16"]


class Settings(BaseModel):
    """A frozen block of settings that refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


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


def _absolute(value: Any) -> Any:
    if not isinstance(value, str | Path):
        return value
    return (folder_of(value) / Path(value).expanduser()).resolve()


def _path_or_hub_name(value: Any) -> Any:
    if isinstance(value, str | Path):
        path = _absolute(value)
        if path.exists() or str(value).startswith((".", "~", "/")) or path.suffix == ".txt":
            return str(path)
    return value


UserPath = Annotated[Path, BeforeValidator(_absolute)]
"""A path, relative to the study file that holds it."""

PathOrHubName = Annotated[str, BeforeValidator(_path_or_hub_name)]
"""An absolute path once validated, or else `owner/name` with an optional `@revision`."""
