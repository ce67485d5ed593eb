"""One training set out of several datasets, kept apart from all their held-out photos."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.images import ImageSet
from vqalab.data.locators import coco_id
from vqalab.data.parts import TRAIN, VAL, Rows, save_part
from vqalab.data.schema import with_column
from vqalab.errors import InputError
from vqalab.store.work_item import StageRun


def own_part(name: str, dataset: int) -> str:
    """The name of one dataset's share of a mix's validation part."""
    return f"{name}-{dataset}"


def mix_parts(
    run: StageRun,
    trained: Sequence[dict[str, Any]],
    others: Sequence[Rows],
    images: Sequence[ImageSet],
) -> dict[str, Any]:
    """Each of `trained` has `parts` by name, `test` or None, `upsample` and `overlap`.

    `others` are the test splits of the datasets that are not trained on. What a dataset's own
    splits share is its authors' design, and stays.
    """
    same = _SamePhotos(images)
    parts: dict[str, pa.Table] = {}
    pooled, overlaps = defaultdict(list), [0] * len(trained)

    def kept(number: int, name: str, held_out: Sequence[pa.Table]) -> pa.Table:
        tests = [*others, *(own["test"] for n, own in enumerate(trained) if n != number)]
        barred = same.widened([*held_out, *(rows.read() for rows in tests if rows)])
        questions = trained[number]["parts"][name].read()
        is_barred = pc.is_in(questions["image"], barred)
        overlaps[number] += pc.sum(is_barred).as_py()
        drops = trained[number]["overlap"] == "drop"
        return questions.filter(pc.invert(is_barred)) if drops else questions

    for number, dataset in enumerate(trained):
        for name in sorted(dataset["parts"].keys() - {TRAIN}):
            parts[own_part(name, number)] = questions = kept(number, name, [])
            pooled[name].append(_numbered(questions, number, 0))
    for number, dataset in enumerate(trained):
        own = {own_part(name, number) for name in dataset["parts"]}
        questions = kept(number, TRAIN, [part for name, part in parts.items() if name not in own])
        pooled[TRAIN] += [_numbered(questions, number, n) for n in range(dataset["upsample"])]
    parts |= {
        name: pa.concat_tables(tables, promote_options="default").sort_by("id")
        for name, tables in pooled.items()
    }
    if not (parts[TRAIN].num_rows and parts[VAL].num_rows):
        raise InputError(
            "data: nothing is left to train or validate on without the photos of the other "
            "datasets' test splits; `overlap: keep` keeps them"
        )
    saved = {name: save_part(run.output, name, own) for name, own in parts.items() if own.num_rows}
    return {"parts": saved, "overlaps": overlaps}


def _numbered(questions: pa.Table, dataset: int, copy: int) -> pa.Table:
    ids = pc.binary_join_element_wise(f"{dataset}", f"{copy}", questions["id"], "/")
    questions = with_column(questions, "id", ids)
    for name, value in (("dataset", dataset), ("copy", copy)):
        questions = questions.append_column(name, pa.repeat(value, questions.num_rows))
    return questions


class _SamePhotos:
    """Two files are one photo if their bytes are equal, or their COCO ids, whatever their size."""

    def __init__(self, images: Sequence[ImageSet]) -> None:
        files = (pair for own in images for pair in own.files.items())
        self._id_of = {digest: id for digest, file in files if (id := coco_id(file.name))}

    def widened(self, tables: Sequence[pa.Table]) -> pa.Array:
        """The digests of the tables' images, and those of the same photos' other files."""
        digests = {digest for own in tables for digest in pc.unique(own["image"]).to_pylist()}
        ids = {self._id_of.get(digest) for digest in digests}
        twins = {digest for digest, id in self._id_of.items() if id in ids}
        return pa.array(digests | twins, pa.string())
