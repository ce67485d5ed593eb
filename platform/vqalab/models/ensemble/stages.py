"""The stages that make an ensemble's predictions out of its members' saved ones."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.parts import Rows
from vqalab.data.schema import with_column
from vqalab.models.ensemble.distribution import DISTRIBUTIONS, AnswerDistribution, combined
from vqalab.store.arrays import MappedRows, TableWriter
from vqalab.store.artefact import Artefact
from vqalab.store.work_item import StageRun
from vqalab.training.batching import batches

_BATCH_SIZE = 512
_FITTING_STEPS = 200
_ANSWER_COLUMNS = ("answer", "confidence", "top_answers", "top_confidences")


def combine(
    run: StageRun,
    members: Sequence[Artefact],
    rows: Rows,
    weights: Artefact | list[float] | None,
) -> None:
    """Save the predictions of the members' weighted mean, or without `weights` their product."""
    ids = rows.read()["id"]
    shares = weights.facts["weights"] if isinstance(weights, Artefact) else weights
    with TableWriter(run.output / "predictions.parquet") as writer:
        for positions, distributions in _read_distributions(members, len(ids)):
            table = pa.Table.from_pylist(combined(distributions, shares).ranked())
            writer.append(table.add_column(0, "id", ids.take(positions)))


def fit_weights(
    run: StageRun, members: Sequence[Sequence[Artefact]], labels: Sequence[Rows]
) -> dict[str, Any]:
    """Fit the mixture under which the majority answers are likeliest, by expectation maximisation.

    For each validation part in `labels`, `members` has every member's predictions.
    """
    columns = []
    for predictions, rows in zip(members, labels, strict=True):
        answers = rows.read()["answer"]
        for positions, distributions in _read_distributions(predictions, len(answers)):
            right = answers.take(positions).to_pylist()
            columns.append(np.stack([member.probabilities_of(right) for member in distributions]))
    likelihoods = np.concatenate(columns, 1)
    # A question whose answer no member can give says nothing about the weights.
    likelihoods = likelihoods[:, likelihoods.any(0)]
    weights = np.full(len(likelihoods), 1 / len(likelihoods))
    if likelihoods.size:
        for _ in range(_FITTING_STEPS):
            weights = weights * (likelihoods / (weights @ likelihoods)).mean(1)
    shown = ", ".join(f"{weight:.2f}" for weight in weights)
    note = f"validation weighted the members, in order, {shown}"
    return {"weights": weights.tolist(), "notes": [note]}


def pick_best(run: StageRun, members: Sequence[Artefact], scores: Sequence[Artefact]) -> None:
    """Save the oracle's predictions: each question's best-scoring answer and choice."""
    scored = [artefact.table("scores").sort_by("id") for artefact in scores]
    predicted = [member.table("predictions", ["id", "answer"]).sort_by("id") for member in members]

    def best(tables: Sequence[pa.Table], column: str, credit: str) -> pa.ChunkedArray:
        member = np.argmax([table[credit].fill_null(0).to_numpy() for table in scored], axis=0)
        rows = member * len(member) + np.arange(len(member))
        return pa.concat_tables(table.select([column]) for table in tables)[column].take(rows)

    columns = {"id": predicted[0]["id"], "answer": best(predicted, "answer", "credit")}
    if all("choice" in table.column_names for table in scored):
        columns["choice"] = best(scored, "choice", "choice_credit")
    run.output.save_table("predictions", pa.table(columns))


def _read_distributions(
    members: Sequence[Artefact], count: int
) -> Iterator[tuple[np.ndarray, list[AnswerDistribution]]]:
    """Yield batches of positions in the order of the ids, with each member's distribution."""
    readers = [_SavedDistribution(member) for member in members]
    for positions in batches(np.arange(count), _BATCH_SIZE):
        yield positions, [reader[positions] for reader in readers]


class _SavedDistribution:
    """One member's saved predictions, indexed by position in the order of their ids."""

    def __init__(self, predictions: Artefact) -> None:
        present = [name for name in _ANSWER_COLUMNS if name in predictions.columns("predictions")]
        table = predictions.table("predictions", ["id", *present])
        self._table = with_column(table, "answer", table["answer"].fill_null(""))
        self._order = pc.sort_indices(self._table["id"]).to_numpy().astype(np.int64)
        self._dense = None
        if (predictions / DISTRIBUTIONS).exists():
            self._answers = tuple(predictions.json("answers"))
            self._dense = MappedRows([predictions / DISTRIBUTIONS])

    def __getitem__(self, positions: np.ndarray) -> AnswerDistribution:
        rows = self._order[positions]
        if self._dense is None:
            return AnswerDistribution.of_rows(self._table.take(rows).to_pylist())
        return AnswerDistribution(self._answers, self._dense[rows])
