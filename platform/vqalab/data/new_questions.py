"""Reading questions that are only to be answered, with their images and without a workspace."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from vqalab.data.image_checks import ImageChecker
from vqalab.data.image_refs import ImageRef
from vqalab.data.locators import Locator, images_in, path_locator
from vqalab.data.schema import Question, distinct, question_table
from vqalab.data.source import Source
from vqalab.data.tables.embedded import is_embedded, name_by_content
from vqalab.errors import InputError, named
from vqalab.store.files import File
from vqalab.store.keys import digest

_NAME_THE_FOLDER = "--images names the folder of the images."
_SKIP_THEM = "--missing-images skip leaves out the questions whose image is missing."


@dataclass(frozen=True)
class NewQuestions:
    """Questions whose images have yet to be checked. Their references, if any, go unused."""

    table: pa.Table
    root: Path
    """The folder or zip in which `locate` looks."""
    locate: Locator
    notes: list[str]
    """What to tell the user about guesses that were made and questions that were left out."""

    @classmethod
    def read(
        cls,
        source: Source,
        split: str | None,
        images: Path | None,
        prompt_columns: Sequence[str],
        scratch: Path,
    ) -> "NewQuestions":
        """Read a dataset. Images that are embedded in it are written to the folder `scratch`."""
        if split is None and len(source.files) > 1:
            raise InputError(f"say with --split which to answer: {', '.join(source.files)}")
        embedded = {}

        def store_image(content: bytes, file_name: str) -> str:
            (file := scratch / digest(content)).write_bytes(content)
            embedded[name := name_by_content(content, file_name)] = File(str(file))
            return name

        options = {"store_image": store_image, "prompt_columns": prompt_columns}
        reading = replace(source.reading(), needs_answers=False, **options)  # type: ignore[arg-type]
        table = source.read(split.lower() if split else None, reading)
        root, locate = source.locate_images(images, table, reading.notes)
        return cls(
            table, root, lambda n: embedded[n] if is_embedded(n) else locate(n), reading.notes
        )

    @classmethod
    def about_folder(cls, folder: Path, questions: Sequence[str]) -> "NewQuestions":
        """Ask each question about each image of a folder or zip. An id is the image's path.

        With several questions, `#` and the question's number follow it.
        """
        if not (names := images_in(folder)):
            raise InputError(f"{folder}: no images in it")
        marks = [f"#{n + 1}" for n in range(len(questions))] if len(questions) > 1 else [""]
        rows = (
            Question("--question", name + mark, name, question, answers=())
            for name in names
            for mark, question in zip(marks, questions, strict=True)
        )
        table = question_table([rows], problems := list[str](), [], needs_answers=False)
        InputError.raise_for(list(dict.fromkeys(problems)))
        return cls(table, folder, path_locator(folder), [])

    def without_missing_images(self) -> "NewQuestions":
        """Leave out the questions whose image is missing, and add a note on them."""
        checker, notes = ImageChecker(self.root, self.locate), list(self.notes)
        table = checker.drop_missing(self.table, notes, keep_test=False)
        if not table.num_rows:
            names = named(distinct(self.table["image"]))
            raise InputError(f"none of {names} is in {self.root}. {_NAME_THE_FOLDER}")
        return replace(self, table=table, notes=notes)

    def checked_images(self, *, highlights: bool) -> list[ImageRef]:
        """Return each question's image, or raise an `InputError` that lists all the bad ones."""
        images, problems = ImageChecker(self.root, self.locate).check(self.table)
        InputError.raise_for(problems, _SKIP_THEM if images.digests else _NAME_THE_FOLDER)
        columns = self.table.select(["image", "entities", "entity_names"]).to_pydict().values()
        references = []
        for name, *drawn in zip(*columns, strict=True):
            id = images.digests[name]
            references.append(ImageRef(images.files[id], id, *(drawn if highlights else ())))
        return references
