"""`vqalab data check`: datasets' sizes, their bad records, and what their splits share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.entities import read_boxes
from vqalab.data.image_checks import ImageChecker
from vqalab.data.image_decoding import checked_image_id
from vqalab.data.locators import coco_id
from vqalab.data.schema import distinct, drop_images, has_items, select_split
from vqalab.data.slices import slices_of
from vqalab.data.source import Source, read_questions
from vqalab.data.tables.embedded import is_embedded, name_by_content
from vqalab.data.tables.formats import TABLE_FORMATS
from vqalab.data.text import foreign_share, words
from vqalab.errors import InputError, named, without_long_values

_SHOWN_COLUMNS = 40
_Report = dict[str, list[Any]]


class _SplitContents(NamedTuple):
    name: str
    images: set[str]
    questions: set[tuple[str, str]]
    """Each question as its image and its words, which together identify it across datasets."""


def check_datasets(sources: Sequence[Source], images: Path | None) -> dict[str, Any]:
    """Return a report on the datasets. COCO's images are checked only if `images` is given."""
    report: _Report = {key: [] for key in ("splits", "overlaps", "problems", "quirks", "notes")}
    contents = []
    formats = [source.format for source in sources]
    for source in sources:
        dataset = source.format if formats.count(source.format) == 1 else str(source.path)
        questions = _check_records(source, report)
        images_checked = images is not None or not source.has_coco_ids
        digests = _check_image_files(source, questions, images, report) if images_checked else {}
        report["quirks"] += _find_quirks(questions)
        for split in distinct(questions["split"]):
            rows = select_split(questions, split)
            ids = rows["image"].to_pylist()
            if not source.has_coco_ids:
                # A COCO id identifies an image at any size. Other images go by their bytes.
                ids = [coco_id(name) or digests.get(name, name) for name in ids]
            texts = (" ".join(words(text)) for text in rows["question"].to_pylist())
            pairs = set(zip(ids, texts, strict=True))
            contents.append(_SplitContents(f"{dataset} {split}".strip(), set(ids), pairs))
            report["splits"].append(
                {"dataset": dataset, "split": split, "images": len(set(ids)), **_count(rows)}
                | {"images_checked": images_checked, "slices": _slice_sizes(rows, source)}
            )
    for first, second in combinations(contents, 2):
        if shared := len(first.images & second.images):
            overlap = {"images": shared, "questions": len(first.questions & second.questions)}
            report["overlaps"].append({"first": first.name, "second": second.name, **overlap})
    return report | {"problems": list(map(without_long_values, report["problems"]))}


def _check_records(source: Source, report: _Report) -> pa.Table:
    """Return a dataset's good questions, and add its problems and notes to `report`."""
    reading = replace(source.reading(), store_image=_check_embedded_image)
    questions = read_questions(source.format, source.files, reading)
    report["problems"] += reading.problems
    report["problems"] += [source.missing_splits[split] for split in source.incomplete_splits]
    report["notes"] += reading.notes
    if ignored := reading.ignored_columns:
        report["notes"].append(f"Ignored columns: {named(ignored, _SHOWN_COLUMNS)}.")
    is_table = source.format in TABLE_FORMATS
    if is_table and (share := foreign_share(questions["question"].to_pylist())):
        report["notes"].append(
            f"{share:.0%} of the questions do not seem to be English, which GVQA, NMN, LMH, "
            "the type prior and the changing-priors split assume."
        )
    return questions


def _check_embedded_image(content: bytes, file_name: str) -> str:
    """Decode an embedded image and return its name. A `ValueError` marks its record as bad."""
    try:
        checked_image_id(content, "its image")
    except InputError as error:
        raise ValueError(str(error)) from None
    return name_by_content(content, file_name)


def _check_image_files(
    source: Source, questions: pa.Table, images: Path | None, report: _Report
) -> dict[str, str]:
    """Return the good images' digests by name, and report bad images and missing VCR boxes."""
    notes = report["notes"]
    root, locate = source.locate_images(images, questions, notes)
    names = distinct(questions["image"])
    embedded = {name: name.split("/")[1] for name in names if is_embedded(name)}
    on_disk = drop_images(questions, embedded)
    checker = ImageChecker(root, locate)
    questions = checker.drop_unanswerable_test(on_disk)
    if questions.num_rows < on_disk.num_rows:
        notes.append(f"Some images of {source.format} test, which is unlabelled, are absent.")
    found, problems = checker.check(questions)
    report["problems"] += problems
    if questions.num_rows and not found.digests:
        notes.append(f"No image was found in {root}; --images names their folder.")
    tagged = questions.filter(has_items(questions["entities"]))
    for row in tagged.select(["record", "image", "entities"]).to_pylist():
        if row["image"] in found.digests and (file := locate(row["image"])):
            try:
                read_boxes(file, row["entities"])
            except InputError as error:
                report["problems"].append(f"{row['record']}: {error}")
    return found.digests | embedded


def _count(questions: pa.Table) -> dict[str, int]:
    return {
        "questions": questions.num_rows,
        "labelled": pc.sum(has_items(questions["answers"])).as_py(),
        "with_choices": pc.sum(has_items(questions["choices"])).as_py(),
        "with_explanations": pc.sum(has_items(questions["explanations"])).as_py(),
    }


def _slice_sizes(questions: pa.Table, source: Source) -> dict[str, dict[str, int]]:
    slices = slices_of(questions, source.options.slices)
    return {name: {value: len(rows) for value, rows in slices[name].items()} for name in slices}


def _find_quirks(questions: pa.Table) -> Iterator[str]:
    """Yield oddities that are no errors: official files have them too, and scoring copes."""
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
