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
_SAMPLE_SIZE = 20

Locator = Callable[[str], File | None]
"""A function that returns the file for a value of the `image` column, or None if it finds none."""


def images_in(root: Path) -> list[str]:
    """Return the sorted paths of the images in a folder and its subfolders, or in a zip."""
    if root.is_dir():
        names = [file.relative_to(root).as_posix() for file in root.rglob("*") if file.is_file()]
    else:
        names = [file.member or "" for file in members(root)]
    return sorted(n for n in names if n.lower().endswith(_SUFFIXES) and "/." not in f"/{n}")


def file_exists(file: File | None) -> bool:
    return file is not None and os.path.exists(file.path)  # noqa: PTH110 (Path is slow in bulk)


def path_locator(root: Path) -> Locator:
    """Return a locator for images named by their path in the folder or zip `root`, or by an id.

    An id is a file's name without its suffix, or its COCO id.
    """
    locate_exactly = _exact_locator(root)

    @cache
    def by_id() -> dict[str, list[File]]:
        files = defaultdict(list)
        for file in _walk_files(root):
            if file.name.lower().endswith(_SUFFIXES):
                for id in {file.name.rpartition(".")[0], coco_id(file.name)} - {None}:
                    files[str(id)].append(file)
        return files

    def locate(name: str) -> File | None:
        file = locate_exactly(name)
        if name.lower().endswith(_SUFFIXES) or file_exists(file):
            return file
        return _single_match(name, by_id().get(name, []))

    return locate


def searching_locator(root: Path, names: Sequence[str], notes: list[str]) -> Locator:
    """Return a locator like `path_locator`, which may look one level further down.

    If a sample of `names` is not in `root` itself but in its subfolders or zips, the images are
    taken from those, and `notes` says so.
    """
    direct, sample = path_locator(root), names[:: len(names) // _SAMPLE_SIZE + 1]

    def finds_sample(locate: Locator) -> bool:
        return any(file_exists(locate(name)) for name in sample)

    if not sample or not root.is_dir() or finds_sample(direct):
        return direct
    entries = sorted(root.iterdir())
    folders = [entry for entry in entries if entry.is_dir()]
    zips = [e for e in entries if e.suffix.lower() == ".zip" and e.with_suffix("") not in folders]
    locators = {place.name: _exact_locator(place) for place in folders + zips}
    used = [place for place, locate in locators.items() if finds_sample(locate)]
    if not used:
        return direct
    notes.append(f"Images are taken from {named(used)}; `images` would name another folder.")

    def locate_anywhere(name: str) -> File | None:
        candidates = (locate(name) for locate in locators.values())
        return _single_match(name, [file for file in candidates if file and file_exists(file)])

    return locate_anywhere


def _single_match(name: str, files: Sequence[File]) -> File | None:
    """Return the only one of `files`, or None. Raise an `InputError` if there are several."""
    if len(files) > 1:
        raise InputError(
            f"image {shortened(name)} may be {files[0]} or {files[1]}; name its folder with "
            "`images`, or write its whole path"
        )
    return files[0] if files else None


def _exact_locator(root: Path) -> Locator:
    if root.is_dir():
        return lambda name: File(os.path.join(root, name))  # noqa: PTH118 (Path is slow in bulk)
    files = {file.member or "": file for file in members(root)}
    # Zipping a folder puts its name before every path.
    tops = {PurePosixPath(member).parts[0] for member in files}
    prefix = f"{tops.pop()}/" if len(tops) == 1 else ""
    return lambda name: files.get(name := name.removeprefix("./")) or files.get(prefix + name)


def coco_id(name: str) -> str | None:
    """Return the COCO id in a file name of the 2014, 2015 or 2017 release, or None."""
    match = _COCO_NAME.fullmatch(name.rpartition("/")[2])
    return str(int(match[1])) if match else None


def coco_locator(root: Path) -> Locator:
    """Return a locator for images named by COCO id, in `root`, its subfolders or its zips."""
    files: dict[str, File] = {}
    for file in _walk_files(root):
        if id := coco_id(file.name):
            files.setdefault(id, file)
    return files.get


def _walk_files(root: Path, depth: int = 2) -> Iterator[File]:
    """Yield the files in `root`, in its subfolders down to `depth`, and in the zips among them."""
    if root.is_file():
        yield from members(root)
        return
    with os.scandir(root) as scan:
        # Plain files come before zips, and COCO 2014 before its 2017 copies.
        entries = sorted(scan, key=lambda e: (e.name.endswith(".zip"), "2017" in e.name, e.name))
    for entry in entries:
        if entry.name.endswith(".zip"):
            yield from members(Path(entry.path))
        elif not entry.is_dir():
            yield File(entry.path)
        elif depth:
            yield from _walk_files(Path(entry.path), depth - 1)
