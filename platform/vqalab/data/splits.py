"""Dividing a dataset into train, validation and test."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.changing_priors import coverage, hold_out_groups
from vqalab.data.images import ImageSet
from vqalab.data.parts import CHANGED_VAL, TEST, TRAIN, VAL, save_part
from vqalab.data.text import clean_answer
from vqalab.errors import InputError
from vqalab.store.artefact import Artefact
from vqalab.store.job import Run
from vqalab.store.keys import derive_seed


def make_parts(
    run: Run,
    source: Artefact,
    images: ImageSet,
    clean_answers: bool,
    resplit: str | None,
    changing_priors: bool,
    test_share: float,
    validation_share: float,
    split_seed: int,
) -> dict[str, Any]:
    questions = source.table("questions").drop_columns("record").sort_by("id")
    questions = _with_column(questions, "image", images.digests_of(questions["image"]))
    if clean_answers:
        questions = _with_clean_answers(questions)

    train, val, test = _divide(questions, resplit, test_share, split_seed)
    facts: dict[str, Any] = {"coverage": coverage(train, test)} if changing_priors else {}
    if val is None:
        parts = hold_out_validation(train, validation_share, split_seed, changing_priors)
    else:
        parts = {TRAIN: train, VAL: val}
    parts = {TEST: test, **parts}
    if empty := [name for name, part in parts.items() if not part.num_rows]:
        raise InputError(
            f"{questions.num_rows:,} questions on {len(images.files):,} images are too few or too "
            f"alike to split: nothing is left for '{empty[0]}'"
        )
    return facts | {
        "parts": {name: save_part(run.output, name, part) for name, part in parts.items()},
        "unused": questions.num_rows - sum(part.num_rows for part in parts.values()),
    }


def _divide(
    questions: pa.Table, resplit: str | None, test_share: float, seed: int
) -> tuple[pa.Table, pa.Table | None, pa.Table]:
    """Train, the dataset's own validation set if it has one besides test, and test."""
    given = {name: pc.equal(questions["split"], name) for name in (TRAIN, VAL, TEST)}
    given = {name: questions.filter(mask) for name, mask in given.items() if pc.any(mask).as_py()}
    if resplit is None and given.keys() - {TRAIN}:
        if TRAIN not in given:
            raise InputError("no question is in split 'train'; add some, or set 'resplit'")
        if TEST in given:
            return given[TRAIN], given.get(VAL), given[TEST]
        return given[TRAIN], None, given[VAL]
    if resplit == "changing-priors":
        in_test = hold_out_groups(questions, test_share, derive_seed(seed, TEST))
    else:
        in_test = hold_out_images(questions, test_share, derive_seed(seed, TEST))
    return questions.filter(~in_test), None, questions.filter(in_test)


def hold_out_validation(
    train: pa.Table, share: float, seed: int, changing_priors: bool
) -> dict[str, pa.Table]:
    """Take whole images out of train, and under changing priors whole groups as well.

    The changed-prior set is the held-out groups' questions on the held-out images. Those groups'
    other questions go unused, so the images richest in them are taken first.
    """
    seed = derive_seed(seed, VAL)
    changed = np.zeros(train.num_rows, bool)
    if changing_priors:
        for answer_type in pc.unique(train["answer_type"]):
            of_type = pc.equal(train["answer_type"], answer_type).to_numpy()
            questions = train.select(["question_type", "answer"]).filter(of_type)
            changed[of_type] = hold_out_groups(questions, share / 2, seed, sparingly=True)
    held_out = hold_out_images(train, share, seed, preferred=changed)
    parts = {VAL: train.filter(held_out & ~changed), TRAIN: train.filter(~held_out & ~changed)}
    return {CHANGED_VAL: train.filter(held_out & changed), **parts} if changed.any() else parts


def hold_out_images(
    questions: pa.Table, share: float, seed: int, preferred: np.ndarray | None = None
) -> np.ndarray:
    """Mark about `share` of the questions, in whole images.

    Up to half of that comes from the images with the largest share of `preferred` questions.
    """
    if not questions.num_rows:
        return np.zeros(0, bool)
    image_of = questions["image"].combine_chunks().dictionary_encode().indices.to_numpy()
    _, first_rows, sizes = np.unique(image_of, return_index=True, return_counts=True)
    # An image's turn follows its first question's id, so retouching it moves nothing.
    turns = np.array([derive_seed(seed, id) for id in questions["id"].take(first_rows).to_pylist()])
    target = share * questions.num_rows
    held_out = np.zeros(len(sizes), bool)
    if preferred is not None:
        richness = np.bincount(image_of, preferred) / sizes
        order = np.lexsort((turns, -richness))
        held_out[_first(order[richness[order] > 0], sizes, target / 2)] = True
    order = np.argsort(turns, kind="stable")
    held_out[_first(order[~held_out[order]], sizes, target - sizes[held_out].sum())] = True
    return held_out[image_of]


def _first(order: np.ndarray, sizes: np.ndarray, target: float) -> np.ndarray:
    """The shortest start of `order` whose sizes reach `target`."""
    return order[: np.searchsorted(np.cumsum(sizes[order]), target) + 1]


def _with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, values)


def _with_clean_answers(questions: pa.Table) -> pa.Table:
    answers = questions["answers"].combine_chunks()
    encoded = answers.values.dictionary_encode()
    cleaned = pa.array(map(clean_answer, encoded.dictionary.to_pylist()), pa.string())
    lists = pa.ListArray.from_arrays(answers.offsets, cleaned.take(encoded.indices))
    return _with_column(questions, "answers", lists)
