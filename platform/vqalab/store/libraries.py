"""Telling installed libraries from a user's own code."""

import re
from functools import cache
from importlib import metadata
from pathlib import Path

_STANDARD_LIBRARY = Path(re.__file__).parents[1]


@cache
def is_library(package: str, root: str) -> bool:
    """Whether a top-level package or module, which lies in the folder `root`, is a library."""
    folder = Path(root)
    if folder == _STANDARD_LIBRARY or {"site-packages", "dist-packages"} & set(folder.parts):
        return True
    if package in _our_requirements():
        return True  # This holds even for a checkout of one, which must not be imported twice.
    # `pip install --target` leaves a library's metadata beside it.
    return any(
        package in {file.parts[0].removesuffix(".py") for file in found.files or ()}
        for found in map(metadata.Distribution.at, folder.glob("*.dist-info"))
    )


@cache
def _our_requirements() -> set[str]:
    names = (re.split(r"[^\w.-]", line)[0] for line in metadata.requires("vqalab") or ())
    return {name.replace("-", "_") for name in names}
