"""The stages that make an ensemble's predictions out of its members' saved ones."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.parts import Rows
from vqalab.models.ensemble.distribution import DISTRIBUTIONS, AnswerDistribution, combined
from vqalab.store.arrays import MappedRows, TableWriter
from vqalab.store.artefact import Artefact
from vqalab.store.work_item import StageRun
from vqalab.training.batching import batches

_BATCH = 512
_FITTING_STEPS = 200
_VOTED = ("answer", "confidence", "top_answers", "top_confidences")


def combine(
    run: StageRun,
    members: Sequence[Artefact],
    rows: Rows,
    weights: Artefact | list[float] | None,
) -> None:
    ids = rows.read()["id"]
    shares = weights.facts["weights"] if isinstance(weights, Artefact) else weights
    with TableWriter(run.output / "predictions.parquet") as writer:
        for numbers, votes in _saved_votes(members, len(ids)):
            table = pa.Table.from_pylist(combined(votes, shares).ranked())
            writer.append(table.add_column(0, "id", ids.take(numbers)))


def fit_weights(
    run: StageRun, members: Sequence[Sequence[Artefact]], labels: Sequence[Rows]
) -> dict[str, Any]:
    """The mixture that makes the majority answers of each of `labels` likeliest, by EM."""
    columns = []
    for own, rows in zip(members, labels, strict=True):
        answers = rows.read()["answer"]
        for numbers, votes in _saved_votes(own, len(answers)):
            right = answers.take(numbers).to_pylist()
            columns.append(np.stack([member.probabilities_of(right) for member in votes]))
    likelihoods = np.concatenate(columns, 1)
    likelihoods = likelihoods[:, likelihoods.any(0)]  # the others say nothing of the weights
    weights = np.full(len(likelihoods), 1 / len(likelihoods))
    for _ in range(_FITTING_STEPS if likelihoods.size else 0):
        weights = weights * (likelihoods / (weights @ likelihoods)).mean(1)
    shown = ", ".join(f"{weight:.2f}" for weight in weights)
    return {
        "weights": weights.tolist(),
        "notes": [f"validation weighted the members, in order, {shown}"],
    }


def pick_best(run: StageRun, members: Sequence[Artefact], scores: Sequence[Artefact]) -> None:
    """The oracle, which reads the labels: each question's best answer, and its best choice."""
    scored = [own.table("scores").sort_by("id") for own in scores]
    said = [own.table("predictions", ["id", "answer"]).sort_by("id") for own in members]

    def best(tables: Sequence[pa.Table], column: str, credit: str) -> pa.ChunkedArray:
        member = np.argmax([own[credit].fill_null(0).to_numpy() for own in scored], axis=0)
        rows = member * len(member) + np.arange(len(member))
        return pa.concat_tables(own.select([column]) for own in tables)[column].take(rows)

    columns = {"id": said[0]["id"], "answer": best(said, "answer", "credit")}
    if all("choice" in own.column_names for own in scored):
        columns["choice"] = best(scored, "choice", "choice_credit")
    run.output.save_table("predictions", pa.table(columns))


def _saved_votes(
    members: Sequence[Artefact], count: int
) -> Iterator[tuple[np.ndarray, list[AnswerDistribution]]]:
    """Batches of a part's rows, which are in the order of their ids."""
    readers = [_SavedVotes(member) for member in members]
    for numbers in batches(np.arange(count), _BATCH):
        yield numbers, [reader[numbers] for reader in readers]


class _SavedVotes:
    def __init__(self, predictions: Artefact) -> None:
        present = [name for name in _VOTED if name in predictions.columns("predictions")]
        self._table = predictions.table("predictions", ["id", *present])
        self._order = pc.sort_indices(self._table["id"]).to_numpy().astype(np.int64)
        self._dense = None
        if (predictions / DISTRIBUTIONS).exists():
            self._dense = (
                tuple(predictions.json("answers")),
                MappedRows([predictions / DISTRIBUTIONS]),
            )

    def __getitem__(self, numbers: np.ndarray) -> AnswerDistribution:
        rows = self._order[numbers]
        if self._dense is None:
            return AnswerDistribution.of_rows(self._table.take(rows).to_pylist())
        return AnswerDistribution(self._dense[0], self._dense[1][rows])
