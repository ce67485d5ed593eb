"""The stage that turns someone's prediction file into a row's saved predictions."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.parts import Rows
from vqalab.data.schema import distinct, select_split
from vqalab.errors import InputError, named
from vqalab.metrics.choices import find_outside
from vqalab.metrics.evaluation import Predictions
from vqalab.metrics.hints import wordiness_hint
from vqalab.metrics.predictions.file import PredictionFile, PredictionLayout
from vqalab.store.artefact import Artefact
from vqalab.store.files import HashedFile
from vqalab.store.work_item import StageRun

_OPTION = re.compile(r"--(id-column|column|text)\b")


def import_predictions(
    run: StageRun,
    source: HashedFile,
    dataset: Artefact,
    rows: Rows,
    format: str,
    layout: dict[str, Any],
    allows_missing: bool,
    allows_extra: bool,
) -> dict[str, Any]:
    """Save the file's predictions for the questions in `rows`, which are some of `dataset`.

    The fact `imported_fields` says which of answer, choice and explanation the file gave.
    """
    tested = rows.read()
    questions = _whole_split(dataset.table("questions"), tested)
    try:
        file = PredictionFile.read(source.file, questions, format, PredictionLayout(**layout))
        notes = list(_check_ids(file, questions, tested, allows_missing, allows_extra))
        predictions = file.align(tested, format)
    except InputError as error:  # The reader names the options of `vqalab score`.
        as_keys = _OPTION.sub(lambda m: f"model.{m[1].replace('-', '_')}", str(error))
        raise InputError(as_keys) from None
    names = ("answer", "choice", "explanation")
    given = {name: texts for name in names if (texts := getattr(predictions, name))}
    columns = {"answer": [None] * tested.num_rows} | given
    arrays = {name: pa.array(texts, pa.string()) for name, texts in columns.items()}
    run.output.save_table("predictions", pa.table({"id": tested["id"], **arrays}))
    if not given.keys() & {"answer", "choice"} and not len(pc.list_flatten(tested["explanations"])):
        raise InputError(f"{file.name}: it has only explanations, and the test set has none")
    return {
        "imported_fields": list(given),
        "answers_by_choice": predictions.answers_by_choice,
        "is_csv": file.is_csv,
        "protocol": file.protocol,
        "notes": [*notes, *_reading_notes(file, predictions, tested)],
    }


def _whole_split(dataset: pa.Table, tested: pa.Table) -> pa.Table:
    """Return the questions that a file for this test set may answer, in the dataset's own order.

    Splits may each number their questions afresh, so a question counts by its id and its text.
    """
    names = ["id", "question"]
    wanted = set(zip(*tested.select(names).to_pydict().values(), strict=True))
    for table in [*(select_split(dataset, name) for name in distinct(dataset["split"])), dataset]:
        pairs = zip(*table.select(names).to_pydict().values(), strict=True)
        if wanted.issubset(pairs):
            return table
    return tested  # A new split has prefixed the ids with their splits.


def _check_ids(
    file: PredictionFile,
    questions: pa.Table,
    tested: pa.Table,
    allows_missing: bool,
    allows_extra: bool,
) -> Iterator[str]:
    """Refuse the missing and extra ids that are not allowed, and yield a note on the others."""
    ids, known = tested["id"].to_pylist(), set(questions["id"].to_pylist())
    if file.entries.keys().isdisjoint(ids):
        raise InputError(
            f"{file.name}: none of its ids is in the study's test set. It has "
            f"{named([*file.entries])}; the test set has {named(ids)}"
        )
    if lacking := file.missing_ids(tested):
        share = f"{len(lacking):,} of {len(ids):,} test questions"
        if not allows_missing:
            raise InputError(
                f"{file.name}: {share} are missing: {named(lacking)}. `model.missing: wrong` "
                "scores them 0"
            )
        file.protocol["missing"] = "scored 0"
        yield f"{share} have no prediction, and score 0"
    if (extra := [id for id in file.entries if id not in known]) and not allows_extra:
        raise InputError(
            f"{file.name}: {len(extra):,} extra ids are not in the tested split: {named(extra)}. "
            "`model.ignore_extra: true` leaves them out"
        )
    if count := len(file.entries.keys() - set(ids)):
        file.protocol["extra"] = "left out"
        yield f"{count:,} predictions are not for test questions, and are left out"


def _reading_notes(
    file: PredictionFile, predictions: Predictions, tested: pa.Table
) -> Iterator[str]:
    """Yield what was guessed about the file, and why it may score less than it deserves."""
    kind, ids = file.protocol.get("text"), file.protocol.get("ids")
    kind = "'answer because explanation'" if kind == "both" else kind
    if kind or ids:
        read = f"'{file.protocol['columns']}' was read"
        yield read + (f" as {kind}" if kind else "") + (f" (ids: {ids})" if ids else "")
    if predictions.choice:
        if outside := find_outside(predictions.choice, tested["choices"].to_pylist()):
            yield f"{len(outside):,} choices are not among their questions' own"
    elif predictions.answer:
        answers = pa.array(predictions.answer, pa.string())
        if hint := wordiness_hint(answers, tested["answer"]):
            yield hint[0].lower() + hint[1:].removesuffix(".")
