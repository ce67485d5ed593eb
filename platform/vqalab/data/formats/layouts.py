"""The official layouts: what each calls its files, and where those may lie."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from vqalab.data.formats import aokvqa, vcr, vqa, vqa_x
from vqalab.data.schema import Question
from vqalab.errors import InputError
from vqalab.store.files import File, members


@dataclass(frozen=True)
class Layout:
    questions: Callable[[str, Mapping[str, File], list[str]], Iterator[Question]]
    names: dict[str, dict[str, str]]
    """The official file names, by split and role."""
    needed_to_train: tuple[str, ...] = ("train", "val")
    coco: bool = True
    """Whether images are named by COCO id, or else by path."""


def _vqa(prefix: str, *, with_test: bool = True) -> Layout:
    names = {
        split: {
            "questions": f"{prefix}OpenEnded_mscoco_{split}2014_questions.json",
            "annotations": f"{prefix}mscoco_{split}2014_annotations.json",
        }
        for split in ("train", "val")
    }
    test = {"test": {"questions": f"{prefix}OpenEnded_mscoco_test2015_questions.json"}}
    return Layout(vqa.questions, names | test if with_test else names)


def _vqa_cp(version: str) -> Layout:
    roles, splits = ("questions", "annotations"), ("train", "test")
    names = {s: {role: f"vqacp_{version}_{s}_{role}.json" for role in roles} for s in splits}
    return Layout(vqa.questions, names, splits)


def _one_file_each(pattern: str) -> dict[str, dict[str, str]]:
    return {split: {"questions": pattern.format(split)} for split in ("train", "val", "test")}


LAYOUTS = {
    "vqa-v1": _vqa(""),
    "vqa-v2": _vqa("v2_"),
    "vqa-cp-v1": _vqa_cp("v1"),
    "vqa-cp-v2": _vqa_cp("v2"),
    "okvqa": _vqa("", with_test=False),
    "aokvqa": Layout(aokvqa.questions, _one_file_each("aokvqa_v1p0_{}.json")),
    "vqa-x": Layout(vqa_x.questions, _one_file_each("vqaX_{}.json"), ("train", "val", "test")),
    "vcr": Layout(vcr.questions, _one_file_each("{}.jsonl"), coco=False),
}


def official_files(path: Path, names: set[str]) -> tuple[dict[str, File], list[InputError]]:
    """By lower-case name: from the folder itself, else a subfolder, else a zip. And bad zips."""
    folder = path if path.is_dir() else path.parent
    # Folders and zips of photos are large, and hold no questions.
    entries = [entry for entry in sorted(folder.iterdir()) if not _holds_photos(entry)]
    zips = [entry for entry in entries if entry.suffix.lower() == ".zip"]
    if path.suffix.lower() == ".zip":
        entries, zips = [], [path]
    zipped, unreadable = [], []
    for archive in zips:
        try:
            zipped += members(archive)
        except InputError as error:
            unreadable.append(error)
    nested = [File(str(file)) for entry in entries for file in sorted(entry.glob("*.json*"))]
    found: dict[str, File] = {}
    for level in ([File(str(entry)) for entry in entries], nested, zipped):
        new: dict[str, File] = {}
        for file in level:
            name = file.name.lower()
            if name in names - found.keys() and new.setdefault(name, file) is not file:
                raise InputError(f"{path} has both {new[name]} and {file}; name the one to use")
        found |= new
    return found, unreadable


def _holds_photos(path: Path) -> bool:
    stem = path.stem.lower()
    return stem.endswith("images") or (
        stem[:-4] in ("train", "val", "test") and stem[-4:].isdecimal()
    )
