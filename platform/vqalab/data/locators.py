"""Finding the file of an image that a question names."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from vqalab.errors import InputError, named, shortened
from vqalab.store.files import File, members

_COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})\.jpg", re.IGNORECASE)
_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff")
_NAMES_TRIED = 20

Locator = Callable[[str], File | None]
"""Gives the file for a value of the `image` column, or None if there is none."""


def is_here(file: File | None) -> bool:
    return file is not None and os.path.exists(file.path)  # noqa: PTH110 (Path is slow in bulk)


def path_locator(root: Path) -> Locator:
    """For images named by their path inside the folder or zip `root`, or by a bare id."""
    exactly = _by_path(root)

    @cache
    def by_id() -> dict[str, list[File]]:
        files = defaultdict(list)
        for file in _files_near(root):
            if file.name.lower().endswith(_SUFFIXES):
                for id in {file.name.rpartition(".")[0], coco_id(file.name)} - {None}:
                    files[str(id)].append(file)
        return files

    def locate(name: str) -> File | None:
        file = exactly(name)
        if name.lower().endswith(_SUFFIXES) or is_here(file):
            return file
        return _only(name, by_id().get(name, []))

    return locate


def searching_locator(root: Path, names: Sequence[str], notes: list[str]) -> Locator:
    """`path_locator`, unless `names` are not in `root` itself but in its subfolders or zips."""
    direct, tried = path_locator(root), names[:: len(names) // _NAMES_TRIED + 1]
    if not tried or not root.is_dir() or any(is_here(direct(name)) for name in tried):
        return direct
    entries = sorted(root.iterdir())
    folders = [entry for entry in entries if entry.is_dir()]
    zips = [e for e in entries if e.suffix.lower() == ".zip" and e.with_suffix("") not in folders]
    holders = {place.name: _by_path(place) for place in folders + zips}
    if not (used := [n for n, find in holders.items() if any(map(is_here, map(find, tried)))]):
        return direct
    notes.append(f"Images are taken from {named(used)}; `images` would name another folder.")
    return lambda name: _only(
        name, [f for find in holders.values() if (f := find(name)) and is_here(f)]
    )


def _only(name: str, files: Sequence[File]) -> File | None:
    if len(files) > 1:
        raise InputError(
            f"image {shortened(name)} may be {files[0]} or {files[1]}; name its folder with "
            "`images`, or write its whole path"
        )
    return files[0] if files else None


def _by_path(root: Path) -> Locator:
    if root.is_dir():
        return lambda name: File(os.path.join(root, name))  # noqa: PTH118 (Path is slow in bulk)
    files = {file.member or "": file for file in members(root)}
    # Zipping a folder puts its name before every path.
    tops = {PurePosixPath(member).parts[0] for member in files}
    prefix = f"{tops.pop()}/" if len(tops) == 1 else ""
    return lambda name: files.get(name := name.removeprefix("./")) or files.get(prefix + name)


def coco_id(name: str) -> str | None:
    """A COCO photo's identity, from its file's name in 2014, 2015 or 2017."""
    match = _COCO_NAME.fullmatch(name.rpartition("/")[2])
    return match and str(int(match[1]))


def coco_locator(root: Path) -> Locator:
    """For photos named by COCO id, in `root`, its subfolders or its zips."""
    files: dict[str, File] = {}
    for file in _files_near(root):
        if id := coco_id(file.name):
            files.setdefault(id, file)
    return files.get


def _files_near(root: Path, depth: int = 2) -> Iterator[File]:
    if root.is_file():
        yield from members(root)
        return
    with os.scandir(root) as scan:
        # Plain files come before zips, and COCO 2014 before its 2017 copies.
        entries = sorted(
            scan, key=lambda entry: (entry.name.endswith(".zip"), "2017" in entry.name, entry.name)
        )
    for entry in entries:
        if entry.name.endswith(".zip"):
            yield from members(Path(entry.path))
        elif not entry.is_dir():
            yield File(entry.path)
        elif depth:
            yield from _files_near(Path(entry.path), depth - 1)
