"""Checking datasets: their sizes, their bad records, and what their splits share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.entities import read_boxes
from vqalab.data.image_decoding import decode_image
from vqalab.data.images import ImageSet, with_images_at_hand
from vqalab.data.locators import coco_id
from vqalab.data.schema import is_labelled
from vqalab.data.slices import slices_of
from vqalab.data.source import Source, read_questions
from vqalab.data.tables.embedded import is_embedded, name_by_content
from vqalab.data.tables.formats import TABLE_FORMATS
from vqalab.data.text import foreign_share, words
from vqalab.errors import InputError, named, without_long_values

_SHOWN_COLUMNS = 40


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
        reading = replace(source.reading(), store_image=_checked_name)
        questions = read_questions(source.format, source.files, reading)
        report["problems"] += [*reading.problems, *(source.gaps[s] for s in source.incomplete)]
        report["notes"] += reading.notes
        if ignored := reading.ignored_columns:
            report["notes"].append(f"Ignored columns: {named(ignored, _SHOWN_COLUMNS)}.")
        if source.format in TABLE_FORMATS and (
            share := foreign_share(questions["question"].to_pylist())
        ):
            report["notes"].append(
                f"{share:.0%} of the questions do not seem to be English, which GVQA, NMN, LMH, "
                "the type prior and the changing-priors split assume."
            )
        checked = images is not None or not source.has_coco_ids
        digests = _image_digests(source, questions, images, report) if checked else {}
        report["quirks"] += _quirks(questions)
        for split in pc.unique(questions["split"]).to_pylist():
            own = questions.filter(pc.equal(questions["split"], split))
            names = own["image"].to_pylist()
            photos = names if source.has_coco_ids else [_identity(name, digests) for name in names]
            texts = (" ".join(words(text)) for text in own["question"].to_pylist())
            pairs = set(zip(photos, texts, strict=True))
            contents.append(_Contents(f"{dataset} {split}".strip(), set(photos), pairs))
            report["splits"].append(
                {"dataset": dataset, "split": split, "images": len(set(photos)), **_counts(own)}
                | {"images_checked": checked, "slices": _slice_sizes(own, source.options.slices)}
            )
    for first, second in combinations(contents, 2):
        if shared := len(first.photos & second.photos):
            overlap = {"images": shared, "questions": len(first.questions & second.questions)}
            report["overlaps"].append({"first": first.name, "second": second.name, **overlap})
    return report | {"problems": list(map(without_long_values, report["problems"]))}


def _identity(name: str, digests: dict[str, str]) -> str:
    """A photo is its COCO id where its name has one, whatever its size; else its bytes."""
    return coco_id(name) or digests.get(name, name)


def _image_digests(
    source: Source, questions: pa.Table, images: Path | None, report: dict[str, Any]
) -> dict[str, str]:
    root, locate = source.images(images, questions, report["notes"])
    names = pc.unique(questions["image"]).to_pylist()
    embedded = {name: name.split("/")[1] for name in names if is_embedded(name)}
    questions = questions.filter(
        pc.invert(pc.is_in(questions["image"], pa.array(embedded, pa.string())))
    )
    problems, count = report["problems"], questions.num_rows
    questions = with_images_at_hand(questions, locate)
    if questions.num_rows < count:
        report["notes"].append(
            f"Some images of {source.format} test, which is unlabelled, are absent."
        )
    found = ImageSet.check(questions, root, locate, None, problems)
    if questions.num_rows and not found.digests:
        report["notes"].append(f"No image was found in {root}; --images names their folder.")
    tagged = questions.filter(pc.greater(pc.list_value_length(questions["entities"]), 0))
    for row in tagged.select(["record", "image", "entities"]).to_pylist():
        if row["image"] in found.digests and (file := locate(row["image"])):
            try:
                read_boxes(file, row["entities"])
            except InputError as error:
                problems.append(f"{row['record']}: {error}")
    return found.digests | embedded


def _checked_name(content: bytes, file_name: str) -> str:
    try:
        decode_image(content, "its image", as_thumbnail=True)
    except InputError as error:
        raise ValueError(str(error)) from None
    return name_by_content(content, file_name)


def _counts(questions: pa.Table) -> dict[str, int]:
    def having(column: str) -> int:
        return pc.sum(pc.greater(pc.list_value_length(questions[column]), 0)).as_py()

    return {
        "questions": questions.num_rows,
        "labelled": pc.sum(is_labelled(questions)).as_py(),
        "with_choices": having("choices"),
        "with_explanations": having("explanations"),
    }


def _slice_sizes(questions: pa.Table, columns: Sequence[str]) -> dict[str, dict[str, int]]:
    slices = slices_of(questions, columns)
    return {c: {value: len(rows) for value, rows in own.items()} for c, own in slices.items()}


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
