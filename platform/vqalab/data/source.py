"""Where each format keeps its splits and images, and reading them without a workspace."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from vqalab.data.entities import highlighted
from vqalab.data.formats import aokvqa, table, vcr, vqa, vqa_x
from vqalab.data.images import Locator, coco_locator, decode_image, path_locator
from vqalab.data.schema import Question, question_table
from vqalab.errors import InputError, nearest_hint
from vqalab.settings import absolute
from vqalab.store.files import File, members

Files = Mapping[str, Mapping[str, File]]
"""By split, then by role."""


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
    "table": Layout(table.questions, {}, (), coco=False),
}


@dataclass(frozen=True)
class Source:
    """The files of a dataset that were found."""

    format: str
    path: Path
    files: Files
    gaps: Mapping[str, str] = field(default_factory=dict)
    """What each of the other splits lacks."""
    incomplete: Sequence[str] = ()
    """Those of them that have some of their files."""

    @classmethod
    def find(cls, format: str, path: str | Path) -> "Source":
        """Look in `path`, its subfolders and its zips; or take one split's own file."""
        format = format.lower()
        if format not in LAYOUTS:
            raise InputError(f"unknown format '{format}'; {nearest_hint(format, LAYOUTS)}")
        path = absolute(path)
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if format == "table":
            return cls(format, path, {"": {"table": table.find_file(path)}})
        names = LAYOUTS[format].names
        official = {name.lower() for own in names.values() for name in own.values()}
        if path.is_file() and path.suffix.lower() != ".zip" and path.name.lower() not in official:
            example = next(iter(names["train"].values()))
            raise InputError(
                f"{path}: {format} is read from files with its own names, like {example}"
            )
        found, unreadable = _official_files(path, official)
        files, gaps = {}, {}
        for split, own in names.items():
            if lacking := [name for name in own.values() if name.lower() not in found]:
                gaps[split] = f"{path}: split {split} of {format} needs {' and '.join(lacking)}"
                gaps[split] += "".join([", plain or in a zip", *(f"; {e}" for e in unreadable)])
            else:
                files[split] = {role: found[name.lower()] for role, name in own.items()}
        if not files:
            InputError.raise_for(list(gaps.values()))
        begun = [split for split in gaps if any(n.lower() in found for n in names[split].values())]
        return cls(format, path, files, gaps, begun)

    @property
    def layout(self) -> Layout:
        return LAYOUTS[self.format]

    def require(self, *splits: str) -> None:
        InputError.raise_for([self.gaps[split] for split in splits if split in self.gaps])

    def read(self, split: str | None = None) -> pa.Table:
        """One split, or all that were found."""
        if split is None:
            return read_questions(self.format, self.files)
        if self.format != "table":
            if split not in self.layout.names:
                hint = f"choose from {', '.join(self.layout.names)}"
                raise InputError(f"{self.format} has no split '{split}'; {hint}")
            self.require(split)
            return read_questions(self.format, {split: self.files[split]})
        questions = self.read()
        splits = pc.unique(questions["split"]).to_pylist()
        if splits == [""]:
            raise InputError(
                f"{self.path} has no 'split' column, so leave the split out. To score predictions "
                "for a part of it, such as a study's test set, use --missing skip"
            )
        if split not in splits:
            raise InputError(f"{self.path} has no split '{split}'; choose from {', '.join(splits)}")
        return questions.filter(pc.equal(questions["split"], split))

    def question(self, id: str) -> dict[str, Any]:
        questions = self.read()
        if not (found := questions.filter(pc.equal(questions["id"], id)).to_pylist()):
            raise InputError(f"{self.path}: no question has the id '{id}'")
        return found[0]

    def picture(self, question: Mapping[str, Any], images: Path | None) -> Image.Image:
        """The question's image, with its entities highlighted."""
        root, locate = self.images(images)
        if (file := locate(question["image"])) is None:
            raise InputError(f"image {question['image']} is not in {root}")
        image = decode_image(file.read_bytes())
        return highlighted(image, file, question["entities"], question["entity_names"])

    def images(self, given: Path | None) -> tuple[Path, Locator]:
        """The folder or zip that holds the images, and how to find one in it."""
        if given is not None and not given.exists():
            raise InputError(f"{given}: no such file or folder")
        is_zip = self.path.suffix.lower() == ".zip" and self.path.exists()
        in_place = self.path.is_dir() or is_zip
        root = given or (self.path if in_place else self.path.parent)
        if self.format == "vcr":
            root = next(iter(sorted(root.glob("vcr1images*"))), root)
        return root, coco_locator(root) if self.layout.coco else path_locator(root)


def read_questions(format: str, files: Files, problems: list[str] | None = None) -> pa.Table:
    """Bad records are added to `problems`; without that list, they raise."""
    found = [] if problems is None else problems
    read = LAYOUTS[format].questions
    questions = question_table((q for s, own in files.items() for q in read(s, own, found)), found)
    if problems is None:
        InputError.raise_for(found)
    if not questions.num_rows and not found:
        raise InputError(f"{next(f for own in files.values() for f in own.values())}: no questions")
    return questions


def _official_files(path: Path, names: set[str]) -> tuple[dict[str, File], list[InputError]]:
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
