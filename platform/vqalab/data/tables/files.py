"""Find a table's files: one file, the shards in a folder, zip or glob, or some for each split."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from vqalab.data.tables.records import SUFFIXES, is_delimited
from vqalab.data.tables.splits import map_split_names, split_in
from vqalab.errors import InputError, named
from vqalab.store.files import File, members

Files = Mapping[str, Mapping[str, File]]
"""A dataset's files by split, and then by role or, for a table, by path.

The split is empty where the files' names do not tell it.
"""
DataPath = Path | Mapping[str, Path]

_MAX_DEPTH = 2
_SHARD_NUMBER = re.compile(r"[0-9a-f]{8,}|(?<![vV\d])\d+")


def is_glob(path: Path) -> bool:
    return any(mark in str(path) for mark in "*?[") and not path.exists()


def fixed_part(path: Path) -> Path:
    """Return the path itself, or the folder in which a glob looks."""
    return fixed_part(path.parent) if is_glob(path) else path


def places_of(path: DataPath) -> list[Path]:
    """Return the files and folders that have to exist."""
    return list(map(fixed_part, path.values() if isinstance(path, Mapping) else [path]))


def has_csv(files: Files) -> bool:
    return any(is_delimited(file) for tables in files.values() for file in tables.values())


def find_tables(path: DataPath, pattern: str, splits: Mapping[str, str], notes: list[str]) -> Files:
    """Return the tables at `path` by split, and add what was guessed to `notes`.

    `pattern` picks among a folder's files, and `splits` is the study's `data.splits`.
    """
    if isinstance(path, Mapping):
        found = {split: find_tables(place, pattern, {}, []) for split, place in path.items()}
        return {split: _only_split(split, files, path[split]) for split, files in found.items()}
    if is_glob(path):
        root, matches = fixed_part(path), sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
        tables = {str(Path(m).relative_to(root)): File(m) for m in matches if _is_table(m, "*")}
        by_split: Files = _group_by_split(tables)
        if not tables or ("" in by_split and len(by_split) > 1):
            cause = "no table matches it"
            if tables:
                cause = f"some files' names hold a split, but not those of {named([*by_split['']])}"
            raise InputError(f"{path}: {cause}")
    elif path.is_dir() or path.suffix.lower() == ".zip":
        by_split = _find_in_folder(path, pattern, notes)
        for shards in by_split.values():
            if len(shards) > 1:
                notes.append(f"Read as one: {named([*shards])}.")
    else:
        return {"": {path.name: File(str(path))}}
    return rename_splits(by_split, splits, path)


def rename_splits(by_split: Files, splits: Mapping[str, str], source: object) -> Files:
    """Give the dataset's splits our names, and drop those that `splits` leaves out."""
    if "" in by_split:
        return by_split
    files: dict[str, dict[str, File]] = defaultdict(dict)
    for theirs, ours in map_split_names(by_split, splits, source).items():
        files[ours] |= by_split[theirs]
    return dict(files)


def _only_split(split: str, files: Files, path: Path) -> Mapping[str, File]:
    if len(files) > 1:
        raise InputError(f"{path}: holds the splits {named([*files])}; name only those of {split}")
    (tables,) = files.values()
    return tables


def _find_in_folder(folder: Path, pattern: str, notes: list[str]) -> Files:
    """Return the shallowest tables that name their splits, or else the shallowest of any kind."""
    nearest: Files = {}
    for tables in _tables_by_depth(folder, pattern):
        by_split = _group_by_split(tables)
        if by_split.keys() - {""}:
            if unread := [*nearest.get("", {}), *by_split.pop("", {})]:
                notes.append(f"These files name no split, and are not read: {named(unread)}.")
            return _require_shards(by_split, folder)
        nearest = nearest or by_split
    if not nearest:
        kind = "table" if pattern == "*" else f"file named like {pattern}"
        raise InputError(f"{folder}: no {kind} in it")
    return _require_shards(nearest, folder)


def _tables_by_depth(folder: Path, pattern: str) -> Iterator[dict[str, File]]:
    zipped = [] if folder.is_dir() else members(folder)
    for depth in range(_MAX_DEPTH + 1):
        files = {
            str(f.relative_to(folder)): File(str(f)) for f in folder.glob("*/" * depth + "*.*")
        }
        files |= {name: f for f in zipped if (name := f.member or "").count("/") == depth}
        visible = sorted(name for name in files if not name.startswith("."))
        yield {name: files[name] for name in visible if _is_table(files[name].name, pattern)}


def _is_table(path: str, pattern: str) -> bool:
    name = PurePosixPath(path).name.lower()
    is_hidden = name.startswith((".", "~$"))  # macOS and Excel leave these beside a file.
    return name.endswith(SUFFIXES) and fnmatch(name, pattern.lower()) and not is_hidden


def _group_by_split(tables: Mapping[str, File]) -> dict[str, dict[str, File]]:
    by_split: dict[str, dict[str, File]] = defaultdict(dict)
    for name, file in tables.items():
        splits = map(split_in, reversed(PurePosixPath(name).parts))
        by_split[next(filter(None, splits), "")][name] = file
    return dict(by_split)


def _require_shards(by_split: Files, folder: Path) -> Files:
    """Refuse a split whose files' names differ in more than numbers and hashes, or in a version."""
    for tables in by_split.values():
        kinds = {_SHARD_NUMBER.sub("", file.name): name for name, file in tables.items()}
        if len(kinds) > 1:
            raise InputError(
                f"{folder}: {named([*kinds.values()])} are not shards of one table; give one file, "
                "a glob, or `path: {train: …, val: …, test: …}`. What `datasets` saved is format "
                "hub"
            )
    return by_split
