"""Checking datasets: their sizes, their bad records, and what their splits share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.entities import read_boxes
from vqalab.data.formats.table import ignored_columns
from vqalab.data.images import ImageSet, coco_id, with_images_at_hand
from vqalab.data.schema import is_labelled
from vqalab.data.source import Source, read_questions
from vqalab.data.text import words
from vqalab.errors import InputError


@dataclass(frozen=True)
class _Contents:
    name: str
    photos: set[str]
    questions: set[tuple[str, str]]
    """A question is the same where its photo and its words are."""


def check_datasets(sources: Sequence[Source], images: Path | None) -> dict[str, Any]:
    """COCO photos are checked only if `images` is given; other images always."""
    report: dict[str, Any] = {
        key: [] for key in ("splits", "overlaps", "problems", "quirks", "notes")
    }
    contents = []
    formats = [source.format for source in sources]
    for source in sources:
        dataset = source.format if formats.count(source.format) == 1 else str(source.path)
        questions = read_questions(source.format, source.files, report["problems"])
        report["problems"] += [source.gaps[split] for split in source.incomplete]
        if source.format == "table" and (ignored := ignored_columns(source.files[""]["table"])):
            report["notes"].append(f"Ignored columns: {', '.join(ignored)}.")
        checked = images is not None or not source.layout.coco
        digests = _image_digests(source, questions, images, report) if checked else {}
        report["quirks"] += _quirks(questions)
        for split in pc.unique(questions["split"]).to_pylist():
            own = questions.filter(pc.equal(questions["split"], split))
            names = own["image"].to_pylist()
            photos = names if source.layout.coco else [_identity(name, digests) for name in names]
            texts = (" ".join(words(text)) for text in own["question"].to_pylist())
            pairs = set(zip(photos, texts, strict=True))
            contents.append(_Contents(f"{dataset} {split}".strip(), set(photos), pairs))
            report["splits"].append(
                {"dataset": dataset, "split": split, "images": len(set(photos)), **_counts(own)}
                | {"images_checked": checked}
            )
    for first, second in combinations(contents, 2):
        if shared := len(first.photos & second.photos):
            overlap = {"images": shared, "questions": len(first.questions & second.questions)}
            report["overlaps"].append({"first": first.name, "second": second.name, **overlap})
    return report


def _identity(name: str, digests: dict[str, str]) -> str:
    """A photo is its COCO id where its name has one, whatever its size; else its bytes."""
    return coco_id(name) or digests.get(name, name)


def _image_digests(
    source: Source, questions: pa.Table, images: Path | None, report: dict[str, Any]
) -> dict[str, str]:
    root, locate = source.images(images)
    problems, count = report["problems"], questions.num_rows
    questions = with_images_at_hand(questions, locate)
    if questions.num_rows < count:
        report["notes"].append(
            f"Some images of {source.format} test, which is unlabelled, are absent."
        )
    found = ImageSet.check(questions, root, locate, None, problems)
    tagged = questions.filter(pc.greater(pc.list_value_length(questions["entities"]), 0))
    for row in tagged.select(["record", "image", "entities"]).to_pylist():
        if row["image"] in found.digests and (file := locate(row["image"])):
            try:
                read_boxes(file, row["entities"])
            except InputError as error:
                problems.append(f"{row['record']}: {error}")
    return found.digests


def _counts(questions: pa.Table) -> dict[str, int]:
    def having(column: str) -> int:
        return pc.sum(pc.greater(pc.list_value_length(questions[column]), 0)).as_py()

    return {
        "questions": questions.num_rows,
        "labelled": pc.sum(is_labelled(questions)).as_py(),
        "with_choices": having("choices"),
        "with_explanations": having("explanations"),
    }


def _quirks(questions: pa.Table) -> Iterator[str]:
    """Oddities that official files have too, and that scoring copes with."""
    for batch in questions.select(["record", "answers", "choices", "correct_choice"]).to_batches():
        for record, answers, choices, correct in zip(*batch.to_pydict().values(), strict=True):
            if len(set(choices)) < len(choices):
                yield f"{record}: a choice is repeated"
            if not all(answer.strip() for answer in answers):
                yield f"{record}: one of the answers is empty"
            if {"true", "false"}.intersection(map(str.lower, answers)):
                yield f"{record}: true or false is an answer like any other, not yes or no"
            if answers and choices and correct < 0:
                yield f"{record}: the answer is not among the choices"
