"""Reading a study that is given as Python values, as if its file lay in the current folder."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vqalab.errors import InputError
from vqalab.settings import LocatedText
from vqalab.study.parser import MAX_DEPTH, MAX_VALUES

SOURCE = "the study"
"""Error messages say this in place of a file and line."""


def parse_dictionary(study: Mapping[str, Any]) -> dict[str, Any]:
    """Return what `YamlParser` would for the same study. The user's values are left unchanged."""
    folder, count = Path.cwd(), 0

    def convert(value: Any, path: tuple[str, ...]) -> Any:
        nonlocal count
        if len(path) > MAX_DEPTH or (count := count + 1) > MAX_VALUES:
            raise InputError(f"{SOURCE}: more than {MAX_DEPTH} levels or {MAX_VALUES:,} values")
        if isinstance(value, type):
            value = _family_name(value)
        elif hasattr(value, "tolist"):  # NumPy's and torch's arrays and numbers have this.
            value = value.tolist()
        if isinstance(value, str | os.PathLike):
            return LocatedText.at(os.fspath(value), SOURCE, folder)
        if isinstance(value, Mapping):
            keys = [LocatedText.at(str(key), SOURCE, folder) for key in value]
            return {k: convert(v, (*path, k)) for k, v in zip(keys, value.values(), strict=True)}
        if isinstance(value, Sequence) and not isinstance(value, bytes):
            return [convert(item, (*path, str(index))) for index, item in enumerate(value)]
        if value is None or isinstance(value, int | float):
            return value
        raise InputError(
            f"{SOURCE}: {'.'.join(path)}: expected text, a path, a number, a list or a dictionary, "
            f"not a {type(value).__name__}"
        )

    return convert(study, ())


def _family_name(family: type) -> str:
    """Return `module:Class`. Keys hold a family's source, which a notebook's class lacks."""
    if family.__module__ == "__main__" or "." in family.__qualname__:
        raise InputError(
            f"{SOURCE}: define {family.__name__} at the top level of a module of its own, as a "
            "notebook's %%writefile can, so that editing it computes its results again"
        )
    return f"{family.__module__}:{family.__name__}"
