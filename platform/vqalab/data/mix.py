"""The stage that makes one training set of several datasets, without any held-out image."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.images import ImageSet
from vqalab.data.locators import coco_id
from vqalab.data.parts import TRAIN, VAL, Rows, save_part
from vqalab.data.schema import distinct, drop_images, with_column
from vqalab.errors import InputError
from vqalab.store.work_item import StageRun


def dataset_part_name(name: str, dataset: int) -> str:
    """Return the name under which a mix saves one dataset's share of a validation part."""
    return f"{name}-{dataset}"


def mix_parts(
    run: StageRun,
    trained: Sequence[dict[str, Any]],
    others: Sequence[Rows],
    images: Sequence[ImageSet],
) -> dict[str, Any]:
    """Pool the datasets' train and validation parts, less the images that another holds out.

    Each of `trained` describes a dataset by its `parts` by name, its `test` rows or None, and its
    settings `upsample` and `overlap`. `others` are the test rows of the test-only datasets.
    Images that a dataset's own splits share are its authors' design, and stay.
    """
    files = (pair for image_set in images for pair in image_set.files.items())
    coco_ids = {digest: id for digest, file in files if (id := coco_id(file.name))}
    overlaps = [0] * len(trained)

    def drop_overlap(number: int, name: str, validation: Sequence[pa.Table]) -> pa.Table:
        dataset = trained[number]
        tests = [*others, *(other["test"] for other in trained if other is not dataset)]
        held_out = [*validation, *(rows.read() for rows in tests if rows)]
        questions = dataset["parts"][name].read()
        kept = drop_images(questions, _images_and_copies(held_out, coco_ids))
        overlaps[number] += questions.num_rows - kept.num_rows
        return kept if dataset["overlap"] == "drop" else questions

    parts: dict[str, pa.Table] = {}
    pooled = defaultdict(list)
    for number, dataset in enumerate(trained):
        for name in sorted(dataset["parts"].keys() - {TRAIN}):
            parts[dataset_part_name(name, number)] = questions = drop_overlap(number, name, [])
            pooled[name].append(_tag(questions, number, copy=0))
    for number, dataset in enumerate(trained):
        its_names = {dataset_part_name(name, number) for name in dataset["parts"]}
        other_validation = [part for name, part in parts.items() if name not in its_names]
        questions = drop_overlap(number, TRAIN, other_validation)
        pooled[TRAIN] += [_tag(questions, number, copy) for copy in range(dataset["upsample"])]
    for name, tables in pooled.items():
        parts[name] = pa.concat_tables(tables, promote_options="default").sort_by("id")
    if not (parts[TRAIN].num_rows and parts[VAL].num_rows):
        raise InputError(
            "data: nothing is left to train or validate on without the photos of the other "
            "datasets' test splits; `overlap: keep` keeps them"
        )
    saved = {name: save_part(run.output, name, part) for name, part in parts.items() if len(part)}
    return {"parts": saved, "overlaps": overlaps}


def _tag(questions: pa.Table, dataset: int, copy: int) -> pa.Table:
    """Mark each question with its dataset and its upsampled copy, in its id and in two columns."""
    ids = pc.binary_join_element_wise(f"{dataset}/{copy}", questions["id"], "/")
    questions = with_column(questions, "id", ids)
    for name, value in (("dataset", dataset), ("copy", copy)):
        questions = questions.append_column(name, pa.repeat(value, questions.num_rows))
    return questions


def _images_and_copies(tables: Sequence[pa.Table], coco_ids: Mapping[str, str]) -> set[str]:
    """Return the digests of the tables' images, and of all other files with their COCO ids.

    Such files show the same image, although they may have been resized.
    """
    digests = {digest for table in tables for digest in distinct(table["image"])}
    ids = {coco_ids.get(digest) for digest in digests}
    return digests | {digest for digest, id in coco_ids.items() if id in ids}
