"""The official datasets' layouts: what each calls its files, and where those may lie."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from vqalab.data.formats import aokvqa, vcr, vqa, vqa_columns, vqa_x
from vqalab.data.schema import Question
from vqalab.data.tables.files import Files
from vqalab.errors import InputError
from vqalab.store.files import File, members


@dataclass(frozen=True)
class OfficialLayout:
    """The files in which an official dataset is published, and their reader."""

    read: Callable[[str, Mapping[str, File], list[str]], Iterator[Question]]
    """It takes a split's name, its files by role, and a list to which it adds bad records."""
    names: dict[str, dict[str, str]]
    """The official file names, by split and role."""
    required_splits: tuple[str, ...] = ("train", "val")
    """The splits that a study needs. The last is the one that it tests on."""
    has_coco_ids: bool = True
    """Whether the questions name their images by COCO id, and not by path."""
    read_table: Callable[[Files], pa.Table | None] = lambda _: None
    """A faster reader of all splits at once. Where it returns None, `read` takes over."""


def _vqa(prefix: str, *, with_test: bool = True) -> OfficialLayout:
    names = {
        split: {
            "questions": f"{prefix}OpenEnded_mscoco_{split}2014_questions.json",
            "annotations": f"{prefix}mscoco_{split}2014_annotations.json",
        }
        for split in ("train", "val")
    }
    if with_test:
        names["test"] = {"questions": f"{prefix}OpenEnded_mscoco_test2015_questions.json"}
    return OfficialLayout(vqa.read, names, read_table=vqa_columns.read_table)


def _vqa_cp(version: str) -> OfficialLayout:
    roles, splits = ("questions", "annotations"), ("train", "test")
    names = {s: {role: f"vqacp_{version}_{s}_{role}.json" for role in roles} for s in splits}
    return OfficialLayout(vqa.read, names, splits, read_table=vqa_columns.read_table)


def _split_files(pattern: str) -> dict[str, dict[str, str]]:
    return {split: {"questions": pattern.format(split)} for split in ("train", "val", "test")}


LAYOUTS = {
    "vqa-v1": _vqa(""),
    "vqa-v2": _vqa("v2_"),
    "vqa-cp-v1": _vqa_cp("v1"),
    "vqa-cp-v2": _vqa_cp("v2"),
    "okvqa": _vqa("", with_test=False),
    "aokvqa": OfficialLayout(aokvqa.read, _split_files("aokvqa_v1p0_{}.json")),
    "vqa-x": OfficialLayout(vqa_x.read, _split_files("vqaX_{}.json"), ("train", "val", "test")),
    "vcr": OfficialLayout(vcr.read, _split_files("{}.jsonl"), has_coco_ids=False),
}


def find_official_files(format: str, path: Path) -> tuple[Files, dict[str, str], list[str]]:
    """Find a layout's files in or beside `path`, which is a folder, a zip or one of the files.

    Return the files of each complete split, a message for each other split that says what it
    lacks, and the names of those other splits that have some of their files.
    """
    names = LAYOUTS[format].names
    official = {name.lower() for by_role in names.values() for name in by_role.values()}
    if path.is_file() and path.suffix.lower() != ".zip" and path.name.lower() not in official:
        example = names["train"]["questions"]
        raise InputError(f"{path}: {format} is read from files with its own names, like {example}")
    found, zip_errors = _find_by_name(path, official)
    files, missing, incomplete = {}, {}, []
    for split, by_role in names.items():
        if lacking := [name for name in by_role.values() if name.lower() not in found]:
            needs = f"{path}: split {split} of {format} needs {' and '.join(lacking)}"
            missing[split] = "; ".join([f"{needs}, plain or in a zip", *zip_errors])
            if len(lacking) < len(by_role):
                incomplete.append(split)
        else:
            files[split] = {role: found[name.lower()] for role, name in by_role.items()}
    if not files:
        InputError.raise_for(list(missing.values()))
    return files, missing, incomplete


def _find_by_name(path: Path, names: set[str]) -> tuple[dict[str, File], list[str]]:
    """Return the files that have these lower-case names, and a message for each unreadable zip.

    A file in the folder itself comes before one in a subfolder, and that before one in a zip.
    """
    folder = path if path.is_dir() else path.parent
    # Folders and zips of images are large, and hold no questions.
    entries = [entry for entry in sorted(folder.iterdir()) if not _holds_images(entry)]
    zips = [entry for entry in entries if entry.suffix.lower() == ".zip"]
    if path.suffix.lower() == ".zip":
        entries, zips = [], [path]
    zipped, zip_errors = [], []
    for archive in zips:
        try:
            zipped += members(archive)
        except InputError as error:
            zip_errors.append(str(error))
    nested = [File(str(file)) for entry in entries for file in sorted(entry.glob("*.json*"))]
    found: dict[str, File] = {}
    for level in ([File(str(entry)) for entry in entries], nested, zipped):
        new: dict[str, File] = {}
        for file in level:
            name = file.name.lower()
            if name in names - found.keys() and new.setdefault(name, file) is not file:
                raise InputError(f"{path} has both {new[name]} and {file}; name the one to use")
        found |= new
    return found, zip_errors


def _holds_images(path: Path) -> bool:
    """Whether `path` is named like a folder or zip of images, such as `train2014`."""
    return bool(re.fullmatch(r".*images|(train|val|test)\d{4}", path.stem.lower()))
