"""Training and running any network that scores a fixed list of answers."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from vqalab.data.text import clean_answer
from vqalab.metrics.accuracy import credit
from vqalab.models.answers import answer_numbers
from vqalab.models.losses import LearnedMixin, Output, Rubi
from vqalab.models.questions import INFERENCE_BATCH, Batch, QuestionObjective, Questions
from vqalab.models.votes import ALTERNATIVES, DISTRIBUTIONS
from vqalab.precision import autocast
from vqalab.store.arrays import ArrayWriter, TableWriter
from vqalab.store.artefact import Artefact
from vqalab.store.job import Run
from vqalab.training.dropout import Noise
from vqalab.training.loop import WEIGHTS

Details = dict[str, Any]
"""More columns for a batch's predictions, each a list or an Arrow array."""

_HEAD = "debiasing_head"


class AnswerObjective(QuestionObjective):
    """Scored by VQA accuracy. `network(batch)` gives logits over `answers`, or an `Output`.

    The `softmax` loss has the majority answer as its target, and the `binary` loss every answer's
    VQA accuracy. Only the rows in `among` take part.
    """

    def __init__(
        self,
        questions: Questions,
        answers: Sequence[str],
        among: np.ndarray | None = None,
        loss: str = "softmax",
    ) -> None:
        self.answers, self.is_soft = answers, loss == "binary"
        self.targets = answer_numbers(questions.table["answer"].to_pylist(), answers)
        among = np.ones(len(questions), bool) if among is None else among
        super().__init__(questions, among & (self.is_soft | (self.targets >= 0)), among)

    def logits(self, network: nn.Module, batch: Batch) -> Tensor:
        return Output.of(network(batch)).logits

    def output(self, network: nn.Module, batch: Batch) -> Output:
        """With what a debiasing head reads."""
        return Output.of(network(batch))

    def debiased(self, build: Callable[[], nn.Module], method: str) -> Callable[[], nn.Module]:
        """`build`, with the head of `method` attached, so that it is trained along."""

        def build_with_head() -> nn.Module:
            network = build().to(self.questions.device)
            with torch.no_grad():
                example = self.output(network.eval(), self.batch(np.arange(1), Noise()))
            head = Rubi(example) if method == "rubi" else LearnedMixin(example, binary=self.is_soft)
            network.add_module(_HEAD, head)
            return network

        return build if method == "none" else build_with_head

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        targets = self._targets(batch)

        def criterion(logits: Tensor) -> Tensor:
            if not self.is_soft:
                return functional.cross_entropy(logits, targets, reduction="none")
            each = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
            return each.sum(1)

        if (head := getattr(network, _HEAD, None)) is None:
            return criterion(self.logits(network, batch))
        if isinstance(head, Rubi):
            return head(self.output(network, batch), criterion)
        priors, type_of = self._priors
        return head(self.output(network, batch), criterion, priors[batch.take(type_of)])

    def score(self, network: nn.Module, batch: Batch) -> Tensor:
        return batch.credits(self.answers, self.logits(network, batch).argmax(1))

    def _targets(self, batch: Batch) -> Tensor:
        if not self.is_soft:
            return batch.take(self.targets)
        return self.questions.tensor(self._credits[batch.rows].toarray())

    @cached_property
    def _credits(self) -> Any:
        """A sparse [questions, answers] of the targets."""
        from scipy.sparse import csr_array

        shape = (len(self.targets), len(self.answers))
        if not self.is_soft:
            rows = self.training_rows
            return csr_array((np.ones(len(rows), np.float32), (rows, self.targets[rows])), shape)
        number_of, cleaned = {a: n for n, a in enumerate(self.answers)}, cache(clean_answer)
        entries = [
            (credit(answer, given), row, number_of[answer])
            for row, given in enumerate(self.questions.table["answers"].to_pylist())
            for answer in number_of.keys() & map(cleaned, given)
        ]
        values, *places = np.array(entries).reshape(-1, 3).T
        return csr_array((values.astype(np.float32), [own.astype(int) for own in places]), shape)

    @cached_property
    def _priors(self) -> tuple[Tensor, np.ndarray]:
        """Each question type's mean target in train, and each question's type."""
        names = [self.questions.tokens.type_of(row) for row in range(len(self.targets))]
        types, type_of = np.unique(names, return_inverse=True)
        groups = (self.training_rows[type_of[self.training_rows] == n] for n in range(len(types)))
        means = [self._credits[rows].sum(0) / max(len(rows), 1) for rows in groups]
        return self.questions.tensor(np.stack(means).astype(np.float32)), type_of


def load_weights(network: nn.Module, trained: Artefact, device: str) -> Any:
    saved = load_file(trained / WEIGHTS)
    network.load_state_dict({n: own for n, own in saved.items() if not n.startswith(f"{_HEAD}.")})
    return network.to(device).eval()


def save_predictions(
    run: Run,
    questions: Questions,
    answers: Sequence[str],
    precision: str,
    predict: Callable[[Batch], tuple[Tensor, Details]],
    batch_size: int = INFERENCE_BATCH,
) -> None:
    """Save the answers, confidences and details that `predict` gives with its logits."""
    vocabulary = pa.array(answers)
    distributions = ArrayWriter(run.output / DISTRIBUTIONS, len(questions))
    writer = TableWriter(run.output / "predictions.parquet")
    with writer, torch.inference_mode(), autocast(run.device, precision):
        for batch in questions.in_order(batch_size):
            logits, details = predict(batch)
            columns, log_probabilities = described(logits, vocabulary)
            distributions.append(log_probabilities)
            writer.append(
                pa.table({"id": questions.table["id"].take(batch.rows)} | columns | details)
            )
    run.output.save_json("answers", answers)


def described(logits: Tensor, vocabulary: pa.Array) -> tuple[Details, np.ndarray]:
    """The columns of a batch's best answers, and its distributions as they are saved."""
    log_probabilities = logits.float().log_softmax(1).cpu()
    confidences, numbers = _best(log_probabilities.exp().numpy())
    columns = {
        "answer": vocabulary.take(numbers[:, 0].copy()),
        "confidence": confidences[:, 0].copy(),
        "top_answers": named_lists(vocabulary, numbers),
        "top_confidences": lists(confidences),
    }
    return columns, log_probabilities.half().numpy()


def _best(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One at a time: sorting is slower, and `topk` breaks ties unlike the choice of the epoch."""
    rows, values, numbers = np.arange(len(probabilities)), [], []
    for _ in range(min(ALTERNATIVES, probabilities.shape[1])):
        numbers.append(best := probabilities.argmax(1))
        values.append(probabilities[rows, best])
        probabilities[rows, best] = -1
    return np.stack(values, 1), np.stack(numbers, 1)


def lists(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])


def named_lists(names: pa.Array, numbers: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(names.take(numbers.ravel()), numbers.shape[1])
