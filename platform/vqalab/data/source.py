"""Where each format keeps its splits and images, and reading them without a workspace."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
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

    @classmethod
    def find(cls, format: str, path: str | Path) -> "Source":
        """Look in `path`, its subfolders and its zips; or take one split's own file."""
        if format not in LAYOUTS:
            raise InputError(f"unknown format '{format}'; {nearest_hint(format, LAYOUTS)}")
        path = absolute(path)
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if format == "table":
            return cls(format, path, {"": {"table": table.find_file(path)}})
        names = LAYOUTS[format].names
        found: dict[str, File] = {}
        for file in _candidates(path):
            found.setdefault(file.name.lower(), file)
        files = {
            split: {role: found[name.lower()] for role, name in own.items()}
            for split, own in names.items()
            if all(name.lower() in found for name in own.values())
        }
        source = cls(format, path, files)
        if not files:
            source.require(*names)
        return source

    @property
    def layout(self) -> Layout:
        return LAYOUTS[self.format]

    def require(self, *splits: str) -> None:
        InputError.raise_for(
            [
                f"{self.path}: split {split} of {self.format} needs "
                f"{' and '.join(self.layout.names[split].values())}, plain or in a zip"
                for split in splits
                if split not in self.files
            ]
        )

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
            return questions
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
        in_place = self.path.is_dir() or self.path.suffix.lower() == ".zip"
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


def _candidates(path: Path) -> Iterator[File]:
    if path.is_file():
        zipped = path.suffix.lower() == ".zip"
        yield from members(path) if zipped else _candidates(path.parent)
        return
    # Folders and zips of photos are large, and hold no questions.
    folders = [f for f in sorted(path.iterdir()) if f.is_dir() and not _holds_photos(f)]
    for folder in (path, *folders):
        yield from (
            File(str(file)) for file in sorted(folder.glob("*.json*")) if file.suffix != ".zip"
        )
    for archive in sorted(path.glob("*.zip")):
        if not _holds_photos(archive):
            yield from members(archive)


def _holds_photos(path: Path) -> bool:
    stem = path.stem.lower()
    return stem.endswith("images") or (
        stem[:-4] in ("train", "val", "test") and stem[-4:].isdecimal()
    )
