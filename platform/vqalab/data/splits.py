"""Dividing a dataset into train, validation and test."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.changing_priors import coverage, hold_out_spare_groups, hold_out_test
from vqalab.data.images import ImageSet
from vqalab.data.parts import CHANGED_VAL, TEST, TRAIN, UNLABELLED, VAL, save_part
from vqalab.data.question_types import BINARY
from vqalab.data.schema import is_labelled, with_clean_answers, with_column
from vqalab.errors import InputError
from vqalab.store.artefact import Artefact
from vqalab.store.keys import derive_seed
from vqalab.store.work_item import StageRun

DEFAULT_VALIDATION_SHARE = 0.1
MOST_VALIDATION_QUESTIONS = 8000
"""By default. They give an accuracy to about half a point; more are better spent on training."""


def make_parts(
    run: StageRun,
    source: Artefact,
    images: ImageSet,
    clean_answers: bool,
    with_unlabelled: bool,
    resplit: str | None,
    changing_priors: bool,
    test_share: float,
    validation_share: float,
    split_seed: int,
    ordinary_validation: bool = False,
    most_validation: int | None = None,
    train_share: float = 1,
    limit: int | None = None,
) -> dict[str, Any]:
    questions, unlabelled = _labelled_and_not(source.table("questions"), images, clean_answers)
    given = None if resplit else _given_parts(questions)
    questions = questions if given else _with_distinct_ids(questions)
    train, val, test = given or _divided(questions, resplit, test_share, split_seed)
    facts: dict[str, Any] = {"coverage": coverage(train, test)} if changing_priors else {}
    facts["idle_settings"] = ["test_share"] * bool(given) + ["validation_share"] * (val is not None)
    if val is None:
        by_groups = changing_priors and not ordinary_validation
        parts = hold_out_validation(train, validation_share, split_seed, by_groups, most_validation)
    else:
        parts = {TRAIN: train, VAL: val}
        facts["val_images_in_train"] = pc.sum(
            pc.is_in(pc.unique(val["image"]), train["image"])
        ).as_py()
    parts = {name: _sampled(part, limit) for name, part in {TEST: test, **parts}.items()}
    if train_share < 1:  # a smaller share is part of a larger one, and validation stays whole
        kept = hold_out_images(parts[TRAIN], train_share, derive_seed(split_seed, TRAIN))
        parts[TRAIN] = parts[TRAIN].filter(kept)
    if empty := [name for name, part in parts.items() if not part.num_rows]:
        raise InputError(
            f"{questions.num_rows:,} questions on {len(images.files):,} images are too few or too "
            f"alike to split: nothing is left for '{empty[0]}'"
        )
    facts["unused"] = questions.num_rows - sum(part.num_rows for part in parts.values())
    if with_unlabelled and unlabelled.num_rows and not limit:
        parts[UNLABELLED] = unlabelled
    elif not limit:
        facts["unanswered"] = unlabelled.num_rows
    return facts | {"parts": {name: save_part(run.output, name, p) for name, p in parts.items()}}


def make_test_part(
    run: StageRun,
    source: Artefact,
    images: ImageSet,
    clean_answers: bool,
    limit: int | None = None,
) -> dict[str, Any]:
    """For a dataset that is only tested on."""
    questions, _ = _labelled_and_not(test_rows(source.table("questions")), images, clean_answers)
    test = _sampled(questions, limit)
    unused = questions.num_rows - test.num_rows
    return {"unused": unused, "parts": {TEST: save_part(run.output, TEST, test)}}


def _sampled(questions: pa.Table, limit: int | None) -> pa.Table:
    """A question's turn follows from its id, so a smaller sample is part of a larger one."""
    if limit is None:
        return questions
    turns = np.array([derive_seed(0, id) for id in questions["id"].to_pylist()], np.uint64)
    return questions.take(np.sort(np.argsort(turns, kind="stable")[:limit]))


def _with_distinct_ids(questions: pa.Table) -> pa.Table:
    """Each split's file may number its questions afresh, and now they are pooled."""
    if pc.count_distinct(questions["id"]).as_py() == questions.num_rows:
        return questions
    ids = pc.binary_join_element_wise(questions["split"], questions["id"], "/")
    return with_column(questions, "id", ids).sort_by("id")


def test_rows(questions: pa.Table) -> pa.Table:
    """A dataset's labelled test split, else its val, else all of a table without splits."""
    questions = questions.filter(pc.not_equal(questions["answer"], ""))
    for name in (TEST, VAL, ""):
        if (own := questions.filter(pc.equal(questions["split"], name))).num_rows:
            return own
    raise InputError("it has no test or val split with answers; `splits` can name one")


def _labelled_and_not(
    questions: pa.Table, images: ImageSet, clean_answers: bool
) -> tuple[pa.Table, pa.Table]:
    questions = questions.drop_columns("record").sort_by("id")
    questions = with_column(questions, "image", images.digests_of(questions["image"]))
    has_image = pc.is_valid(questions["image"])  # unless `missing_images` has skipped it
    labelled = questions.filter(pc.and_(is_labelled(questions), has_image)).combine_chunks()
    unlabelled = questions.filter(pc.invert(is_labelled(questions)))
    return with_clean_answers(labelled) if clean_answers else labelled, unlabelled


def _given_parts(questions: pa.Table) -> tuple[pa.Table, pa.Table | None, pa.Table] | None:
    """The dataset's own train, validation and test. Without a test split, its val is the test."""
    masks = {name: pc.equal(questions["split"], name) for name in (TRAIN, VAL, TEST)}
    given = {name: questions.filter(mask) for name, mask in masks.items() if pc.any(mask).as_py()}
    others = set(pc.unique(questions["split"]).to_pylist()) - {TRAIN, ""}
    if not others:
        return None
    if TRAIN not in given or len(given) == 1:
        raise InputError(
            f"its labelled splits are {', '.join(sorted({*given, *others}))}, and a study needs "
            "train and val or test; say which they are with `splits`, or set `resplit`"
        )
    if TEST in given:
        return given[TRAIN], given.get(VAL), given[TEST]
    return given[TRAIN], None, given[VAL]


def _divided(
    questions: pa.Table, resplit: str | None, share: float, seed: int
) -> tuple[pa.Table, None, pa.Table]:
    hold_out = hold_out_test if resplit == "changing-priors" else hold_out_images
    in_test = hold_out(questions, share, derive_seed(seed, TEST))
    return questions.filter(~in_test), None, questions.filter(in_test)


def hold_out_validation(
    train: pa.Table, share: float, seed: int, changing_priors: bool, most: int | None = None
) -> dict[str, pa.Table]:
    """Take whole images out of train, and with `changing_priors` whole groups as well.

    The changed-prior set is the held-out groups' questions on the held-out images. Those groups'
    other questions go unused, so the images richest in them are taken first.
    """
    seed = derive_seed(seed, VAL)
    if most and share * train.num_rows > most:
        # The last image taken may overshoot the share by all of its questions but one.
        largest = pc.max(pc.value_counts(train["image"]).field("counts")).as_py()
        share = max(most - largest, most / 2) / train.num_rows
    changed = np.zeros(train.num_rows, bool)
    if changing_priors and train.num_rows:
        changed = hold_out_spare_groups(train, share / 2, seed)
    held_out = hold_out_images(train, share, seed, preferred=changed)
    parts = {VAL: train.filter(held_out & ~changed), TRAIN: train.filter(~held_out & ~changed)}
    changed_val = _balanced(train.filter(held_out & changed), seed)
    return {CHANGED_VAL: changed_val, **parts} if changed_val.num_rows else parts


def _balanced(questions: pa.Table, seed: int) -> pa.Table:
    """With as many yes answers as no, so that leaning either way gains nothing."""
    answers = questions["answer"].to_numpy()
    sides = [np.flatnonzero(answers == answer) for answer in BINARY]
    keep = np.ones(questions.num_rows, bool)
    for rows in sides:
        keep[np.random.default_rng(seed).permutation(rows)[min(map(len, sides)) :]] = False
    return questions.filter(keep)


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
