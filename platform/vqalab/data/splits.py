"""The stages that divide a dataset into train, validation and test."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.changing_priors import coverage, hold_out_spare_groups, hold_out_test
from vqalab.data.images import ImageSet
from vqalab.data.parts import CHANGED_VAL, TEST, TRAIN, UNLABELLED, VAL, save_part
from vqalab.data.question_types import BINARY
from vqalab.data.schema import (
    distinct,
    drop_unanswered,
    is_labelled,
    select_split,
    with_clean_answers,
    with_column,
)
from vqalab.errors import InputError
from vqalab.store.artefact import Artefact
from vqalab.store.keys import derive_seed
from vqalab.store.work_item import StageRun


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
    """Save the parts of the questions in `source`, holding out those that the dataset lacks.

    Most arguments are the fields of `DataSettings`. `ordinary_validation` holds out only images
    even under changing priors, and `most_validation` caps the number of validation questions.
    The fact `idle_settings` names the shares that had no effect, as the dataset has that part.
    """
    questions, unlabelled = _separate_unlabelled(source.table("questions"), images, clean_answers)
    idle_settings = []
    if not resplit and (official := _official_parts(questions)):
        train, val, test = official
        idle_settings.append("test_share")
    else:
        questions = _with_distinct_ids(questions)
        hold_out = hold_out_test if resplit == "changing-priors" else _hold_out_images
        in_test = hold_out(questions, test_share, derive_seed(split_seed, TEST))
        train, val, test = questions.filter(~in_test), None, questions.filter(in_test)
    facts: dict[str, Any] = {"coverage": coverage(train, test)} if changing_priors else {}
    facts["idle_settings"] = idle_settings

    if val is None:
        by_groups = changing_priors and not ordinary_validation
        parts = hold_out_validation(train, validation_share, split_seed, by_groups, most_validation)
    else:
        parts = {TRAIN: train, VAL: val}
        idle_settings.append("validation_share")
        in_train = pc.is_in(val["image"].unique(), train["image"])
        facts["val_images_in_train"] = pc.sum(in_train).as_py()

    parts = {name: _sample(part, limit) for name, part in {TEST: test, **parts}.items()}
    if train_share < 1:  # A smaller share is a subset of a larger one, and validation stays whole.
        kept = _hold_out_images(parts[TRAIN], train_share, derive_seed(split_seed, TRAIN))
        parts[TRAIN] = parts[TRAIN].filter(kept)
    if empty := [name for name, part in parts.items() if not part.num_rows]:
        raise InputError(
            f"{questions.num_rows:,} questions on {len(images.files):,} images are too few or too "
            f"alike to split: nothing is left for '{empty[0]}'"
        )
    facts["unused"] = questions.num_rows - sum(part.num_rows for part in parts.values())
    return facts | _save_parts(run, parts, None if limit else unlabelled, with_unlabelled)


def make_test_part(
    run: StageRun,
    source: Artefact,
    images: ImageSet,
    clean_answers: bool,
    limit: int | None = None,
    with_unlabelled: bool | None = None,
) -> dict[str, Any]:
    """Save the test part of a dataset that is only tested on.

    `with_unlabelled` is None unless a leaderboard's questions are wanted, and then says whether
    their images are there.
    """
    questions = select_test_questions(source.table("questions"), with_unlabelled=True)
    questions, unlabelled = _separate_unlabelled(questions, images, clean_answers)
    test = _sample(questions, limit)
    if not test.num_rows:
        raise InputError("data: no question is left to test on")
    wanted = None if limit or with_unlabelled is None else unlabelled
    facts = {"unused": questions.num_rows - test.num_rows}
    return facts | _save_parts(run, {TEST: test}, wanted, bool(with_unlabelled))


def select_test_questions(questions: pa.Table, *, with_unlabelled: bool = False) -> pa.Table:
    """Return the labelled test split, or else val, or else all of a table without splits."""
    for name in (TEST, VAL, ""):
        if (selected := drop_unanswered(select_split(questions, name))).num_rows:
            unlabelled = questions.filter(pc.equal(questions["answer"], ""))
            return pa.concat_tables([selected, unlabelled]) if with_unlabelled else selected
    raise InputError(
        "it has no test or val split with answers; `splits` can name one, such as {test: train}"
    )


def _save_parts(
    run: StageRun, parts: dict[str, pa.Table], unlabelled: pa.Table | None, has_images: bool
) -> dict[str, Any]:
    """Save the parts, and `unlabelled` if it `has_images`. Return the facts about them."""
    facts: dict[str, Any] = {}
    if unlabelled is not None and unlabelled.num_rows and has_images:
        parts = parts | {UNLABELLED: unlabelled}
    elif unlabelled is not None:
        facts["unanswered"] = unlabelled.num_rows
    facts["parts"] = {name: save_part(run.output, name, part) for name, part in parts.items()}
    return facts


def _separate_unlabelled(
    questions: pa.Table, images: ImageSet, clean_answers: bool
) -> tuple[pa.Table, pa.Table]:
    """Return the labelled and the unlabelled questions, sorted by id, with images as digests."""
    questions = questions.drop_columns("record").sort_by("id")
    questions = with_column(questions, "image", images.digests_of(questions["image"]))
    has_image = questions["image"].is_valid()  # `missing_images: skip` leaves some without one.
    labelled = questions.filter(pc.and_(is_labelled(questions), has_image)).combine_chunks()
    unlabelled = questions.filter(pc.invert(is_labelled(questions)))
    return with_clean_answers(labelled) if clean_answers else labelled, unlabelled


def _official_parts(questions: pa.Table) -> tuple[pa.Table, pa.Table | None, pa.Table] | None:
    """Return the dataset's own train, validation and test, or None if it is not divided.

    Without a labelled test split, its val serves as the test, and it has no validation.
    """
    names = set(distinct(questions["split"])) - {""}
    if names <= {TRAIN}:
        return None
    parts = {name: select_split(questions, name) for name in names & {TRAIN, VAL, TEST}}
    if TRAIN not in parts or len(parts) == 1:
        raise InputError(
            f"its labelled splits are {', '.join(sorted(names))}, and a study that trains, shows "
            "examples or chooses among settings needs train and val or test; say which they are "
            "with `splits`, or set `resplit`"
        )
    if TEST in parts:
        return parts[TRAIN], parts.get(VAL), parts[TEST]
    return parts[TRAIN], None, parts[VAL]


def _with_distinct_ids(questions: pa.Table) -> pa.Table:
    """Prefix the ids with their split if any repeat, as each split may number its own afresh."""
    if pc.count_distinct(questions["id"]).as_py() == questions.num_rows:
        return questions
    ids = pc.binary_join_element_wise(questions["split"], questions["id"], "/")
    return with_column(questions, "id", ids).sort_by("id")


def _sample(questions: pa.Table, limit: int | None) -> pa.Table:
    """Take `limit` questions by a hash of the id, so that a smaller sample is in a larger one."""
    if limit is None:
        return questions
    ranks = np.array([derive_seed(0, id) for id in questions["id"].to_pylist()], np.uint64)
    return questions.take(np.sort(np.argsort(ranks, kind="stable")[:limit]))


def hold_out_validation(
    train: pa.Table, share: float, seed: int, by_groups: bool, max_size: int | None = None
) -> dict[str, pa.Table]:
    """Divide `train` into a smaller train and validation, which takes whole images.

    With `by_groups`, whole groups of one question type and answer leave train as well. Their
    questions on the held-out images form the changed-prior validation part. Their other questions
    go unused, so the images that are richest in these groups are held out first.
    """
    seed = derive_seed(seed, VAL)
    if max_size and share * train.num_rows > max_size:
        # The last image taken may overshoot the share by all of its questions but one.
        largest = pc.max(train["image"].value_counts().field("counts")).as_py()
        share = max(max_size - largest, max_size / 2) / train.num_rows
    changed = np.zeros(train.num_rows, bool)
    if by_groups and train.num_rows:
        changed = hold_out_spare_groups(train, share / 2, seed)
    held_out = _hold_out_images(train, share, seed, preferred=changed)
    parts = {VAL: train.filter(held_out & ~changed), TRAIN: train.filter(~held_out & ~changed)}
    changed_val = _balance_yes_and_no(train.filter(held_out & changed), seed)
    return {CHANGED_VAL: changed_val, **parts} if changed_val.num_rows else parts


def _balance_yes_and_no(questions: pa.Table, seed: int) -> pa.Table:
    """Keep as many yes answers as no, so that a model gains nothing by leaning either way."""
    answers = questions["answer"].to_numpy()
    sides = [np.flatnonzero(answers == answer) for answer in BINARY]
    keep = np.ones(questions.num_rows, bool)
    for rows in sides:
        keep[np.random.default_rng(seed).permutation(rows)[min(map(len, sides)) :]] = False
    return questions.filter(keep)


def _hold_out_images(
    questions: pa.Table, share: float, seed: int, preferred: np.ndarray | None = None
) -> np.ndarray:
    """Return a mask that marks about `share` of the questions, in whole images.

    Up to half of that comes from the images with the largest share of `preferred` questions.
    """
    if not questions.num_rows:
        return np.zeros(0, bool)
    image_of = questions["image"].combine_chunks().dictionary_encode().indices.to_numpy()
    _, first_rows, sizes = np.unique(image_of, return_index=True, return_counts=True)
    # An image is ranked by its first question's id, so editing its pixels does not move it.
    ranks = np.array([derive_seed(seed, id) for id in questions["id"].take(first_rows).to_pylist()])
    target = share * questions.num_rows
    held_out = np.zeros(len(sizes), bool)
    if preferred is not None:
        richness = np.bincount(image_of, preferred) / sizes
        order = np.lexsort((ranks, -richness))
        held_out[_take_until(order[richness[order] > 0], sizes, target / 2)] = True
    order = np.argsort(ranks, kind="stable")
    held_out[_take_until(order[~held_out[order]], sizes, target - sizes[held_out].sum())] = True
    return held_out[image_of]


def _take_until(order: np.ndarray, sizes: np.ndarray, target: float) -> np.ndarray:
    """Return the shortest prefix of `order` whose sizes add up to `target`."""
    return order[: np.searchsorted(np.cumsum(sizes[order]), target) + 1]
