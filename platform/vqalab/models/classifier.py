"""Training and running any network that scores a fixed list of answers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from vqalab.models.answers import answer_numbers
from vqalab.models.questions import Batch, QuestionObjective, Questions
from vqalab.models.votes import ALTERNATIVES, DISTRIBUTIONS
from vqalab.precision import autocast
from vqalab.store.arrays import ArrayWriter
from vqalab.store.artefact import Artefact
from vqalab.store.job import Run
from vqalab.training.loop import WEIGHTS

Details = dict[str, Any]
"""More columns for a batch's predictions, each a list or an Arrow array."""


class AnswerObjective(QuestionObjective):
    """Cross-entropy with the majority answer; scored by VQA accuracy.

    `network(batch)` gives logits over `answers`. Only the rows in `among` take part.
    """

    def __init__(
        self, questions: Questions, answers: Sequence[str], among: np.ndarray | None = None
    ) -> None:
        self.answers = answers
        self.targets = answer_numbers(questions.table["answer"].to_pylist(), answers)
        among = np.ones(len(questions), bool) if among is None else among
        super().__init__(questions, among & (self.targets >= 0), among)

    def logits(self, network: nn.Module, batch: Batch) -> Tensor:
        return network(batch)

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        logits = self.logits(network, batch)
        return nn.functional.cross_entropy(logits, batch.take(self.targets), reduction="none")

    def score(self, network: nn.Module, batch: Batch) -> Tensor:
        return batch.credits(self.answers, self.logits(network, batch).argmax(1))


def load_weights(network: nn.Module, trained: Artefact, device: str) -> Any:
    network.load_state_dict(load_file(trained / WEIGHTS))
    return network.to(device).eval()


def save_predictions(
    run: Run,
    questions: Questions,
    answers: Sequence[str],
    precision: str,
    predict: Callable[[Batch], tuple[Tensor, Details]],
) -> None:
    """Save the answers, confidences and details that `predict` gives with its logits."""
    vocabulary = pa.array(answers)
    distributions = ArrayWriter(run.output / DISTRIBUTIONS, len(questions))
    tables = []
    with torch.inference_mode(), autocast(run.device, precision):
        for batch in questions.in_order():
            logits, details = predict(batch)
            columns, log_probabilities = described(logits, vocabulary)
            distributions.append(log_probabilities)
            tables.append(
                pa.table({"id": questions.table["id"].take(batch.rows)} | columns | details)
            )
    run.output.save_table("predictions", pa.concat_tables(tables))
    run.output.save_json("answers", answers)


def described(logits: Tensor, vocabulary: pa.Array) -> tuple[Details, np.ndarray]:
    """The columns of a batch's best answers, and its distributions as they are saved."""
    log_probabilities = logits.float().log_softmax(1).cpu()
    # Stable, so that a tie falls as it did when the epoch was chosen.
    ranked = log_probabilities.exp().sort(dim=1, descending=True, stable=True)
    confidences, numbers = (values[:, :ALTERNATIVES].numpy() for values in ranked)
    columns = {
        "answer": vocabulary.take(numbers[:, 0].copy()),
        "confidence": confidences[:, 0].copy(),
        "top_answers": named_lists(vocabulary, numbers),
        "top_confidences": lists(confidences),
    }
    return columns, log_probabilities.half().numpy()


def lists(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])


def named_lists(names: pa.Array, numbers: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(names.take(numbers.ravel()), numbers.shape[1])
