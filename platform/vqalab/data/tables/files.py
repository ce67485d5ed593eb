"""Finding a table's files: one, the shards in a folder, zip or glob, or some for each split."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from vqalab.data.tables.records import SUFFIXES, is_delimited
from vqalab.data.tables.splits import our_names, split_in
from vqalab.errors import InputError, named
from vqalab.store.files import File, members

Files = Mapping[str, Mapping[str, File]]
"""By split, which is empty where the files do not tell it; then by role, or by path for a table."""
DataPath = Path | Mapping[str, Path]

_DEEPEST = 2


def is_glob(path: Path) -> bool:
    return any(mark in str(path) for mark in "*?[") and not path.exists()


def fixed_part(path: Path) -> Path:
    """The path itself, or the folder in which a glob looks."""
    return fixed_part(path.parent) if is_glob(path) else path


def places_of(path: DataPath) -> list[Path]:
    """The files and folders that have to exist."""
    return [fixed_part(place) for place in (path.values() if isinstance(path, Mapping) else [path])]


def has_csv(files: Files) -> bool:
    return any(is_delimited(file) for tables in files.values() for file in tables.values())


def find_tables(path: DataPath, pattern: str, splits: Mapping[str, str], notes: list[str]) -> Files:
    """`pattern` picks among a folder's files, and `splits` is the option of that name."""
    if isinstance(path, Mapping):
        found = {split: find_tables(place, pattern, {}, []) for split, place in path.items()}
        return {split: _of_one_split(split, files, path[split]) for split, files in found.items()}
    if is_glob(path):
        root, matches = fixed_part(path), sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
        tables = {str(Path(m).relative_to(root)): File(m) for m in matches if _is_table(m, "*")}
        by_split: Files = _by_split(tables)
        if not tables or ("" in by_split and len(by_split) > 1):
            cause = f"{named([*by_split['']])} name no split" if tables else "no table matches it"
            raise InputError(f"{path}: {cause}")
    elif path.is_dir() or path.suffix.lower() == ".zip":
        by_split = _in_folder(path, pattern, notes)
        notes += [
            f"Read as one: {named([*tables])}." for tables in by_split.values() if len(tables) > 1
        ]
    else:
        return {"": {path.name: File(str(path))}}
    return by_split if "" in by_split else renamed(by_split, splits, path)


def renamed(by_split: Files, splits: Mapping[str, str], source: object) -> Files:
    """With the dataset's splits under our names, less those that `splits` leaves out."""
    files: dict[str, dict[str, File]] = defaultdict(dict)
    for theirs, ours in our_names(by_split, splits, source).items():
        files[ours] |= by_split[theirs]
    return dict(files)


def _of_one_split(split: str, files: Files, path: Path) -> Mapping[str, File]:
    if len(files) > 1:
        raise InputError(f"{path}: holds the splits {named([*files])}; name only those of {split}")
    (tables,) = files.values()
    return tables


def _in_folder(folder: Path, pattern: str, notes: list[str]) -> Files:
    """Of the nearest level whose tables name their splits, or else of the nearest with any."""
    nearest: Files = {}
    for tables in _levels(folder, pattern):
        by_split = _by_split(tables)
        if by_split.keys() - {""}:
            if unread := [*nearest.get("", {}), *by_split.pop("", {})]:
                notes.append(f"These files name no split, and are not read: {named(unread)}.")
            return _require_shards(by_split, folder)
        nearest = nearest or by_split
    if not nearest:
        kind = "table" if pattern == "*" else f"file named like {pattern}"
        raise InputError(f"{folder}: no {kind} in it")
    return _require_shards(nearest, folder)


def _levels(folder: Path, pattern: str) -> Iterator[dict[str, File]]:
    zipped = [] if folder.is_dir() else members(folder)
    for depth in range(_DEEPEST + 1):
        near = {str(f.relative_to(folder)): File(str(f)) for f in folder.glob("*/" * depth + "*.*")}
        near |= {name: f for f in zipped if (name := f.member or "").count("/") == depth}
        yield {
            name: near[name]
            for name in sorted(near)
            if _is_table(near[name].name, pattern) and not name.startswith(".")
        }


def _is_table(path: str, pattern: str) -> bool:
    name = PurePosixPath(path).name.lower()
    is_hidden = name.startswith((".", "~$"))  # as macOS and Excel leave beside a file
    return name.endswith(SUFFIXES) and fnmatch(name, pattern.lower()) and not is_hidden


def _by_split(tables: Mapping[str, File]) -> dict[str, dict[str, File]]:
    by_split: dict[str, dict[str, File]] = defaultdict(dict)
    for name, file in tables.items():
        splits = map(split_in, reversed(PurePosixPath(name).parts))
        by_split[next(filter(None, splits), "")][name] = file
    return dict(by_split)


def _require_shards(by_split: Files, folder: Path) -> Files:
    """Files that are read as one differ only in their numbers and hashes, and not in a version."""
    for tables in by_split.values():
        kinds = {
            re.sub(r"[0-9a-f]{8,}|(?<![vV\d])\d+", "", file.name): name
            for name, file in tables.items()
        }
        if len(kinds) > 1:
            raise InputError(
                f"{folder}: {named([*kinds.values()])} are not shards of one table; give one file, "
                "a glob, or `path: {train: …, val: …, test: …}`. What `datasets` saved is format "
                "hub"
            )
    return by_split
