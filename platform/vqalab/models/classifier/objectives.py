"""What a network that scores a fixed list of answers is trained to do."""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vqalab.data.answer_vocabulary import answer_numbers
from vqalab.data.text import clean_answer
from vqalab.metrics.accuracy import credit, weighted
from vqalab.models.classifier.batch import Batch, fields_read_by
from vqalab.models.classifier.questions import Questions
from vqalab.models.classifier.stored import StoredQuestions
from vqalab.models.losses import LearnedMixin, Output, Rubi, as_output
from vqalab.training.dropout import Noise

DEBIASING_HEAD = "debiasing_head"


class Step(NamedTuple):
    """The rows and the dropout of one step. An objective makes its labels and `Batch` from them."""

    rows: np.ndarray
    noise: Noise = Noise()


class QuestionObjective:
    """The base of the classifiers' objectives. A subclass adds labels, `loss` and `score`."""

    def __init__(self, questions: Questions, trainable: np.ndarray, scorable: np.ndarray) -> None:
        self.questions = questions
        self.images = questions.images
        self.training_rows = np.flatnonzero(trainable)
        self.validation_rows = np.flatnonzero(scorable)
        self.expect = questions.prefetch

    def batch(self, rows: np.ndarray, noise: Noise) -> Step:
        return Step(rows, noise)

    def inputs(self, network: nn.Module, step: Step) -> Batch:
        """Return the step's `Batch`, with only the tensors that `network` reads."""
        return self.questions.batch(step.rows, fields_read_by(network), step.noise)

    def take(self, per_row: Any, step: Step) -> Tensor:
        """Return the step's rows of an array over all questions, on the device."""
        return self.questions.tensor(per_row[step.rows])


class AnswerObjective(QuestionObjective):
    """Trains a network to give logits over `answers`, and scores it by VQA accuracy.

    The `softmax` loss has the majority answer as its target, and the `binary` loss has every
    answer's VQA accuracy. Only the rows that the mask `among` marks take part.
    """

    questions: StoredQuestions

    def __init__(
        self,
        questions: StoredQuestions,
        answers: Sequence[str],
        loss: str = "softmax",
        sigmoid_start: str = "even",
        among: np.ndarray | None = None,
    ) -> None:
        # An offset that all answers share acts as the last layer's bias, and changes no ranking.
        self._offset = -math.log(len(answers)) if sigmoid_start == "prior" else 0.0
        self.answers, self.is_soft = answers, loss == "binary"
        self.targets = answer_numbers(questions.table["answer"].to_pylist(), answers)
        among = np.ones(len(self.targets), bool) if among is None else among
        super().__init__(questions, among if self.is_soft else among & (self.targets >= 0), among)

    def logits(self, network: nn.Module, step: Step) -> Tensor:
        return as_output(network(self.inputs(network, step))).logits

    def output(self, network: nn.Module, step: Step) -> Output:
        """Return the logits together with the vectors that a debiasing head reads."""
        return as_output(network(self.inputs(network, step)))

    def build_with_head(self, build: Callable[[], nn.Module], debias: str) -> nn.Module:
        """Return `build()` with the head of the method `debias`, so that both train together."""
        if debias == "none":
            return build()
        network = build().to(self.questions.device)
        with torch.no_grad():
            example = self.output(network.eval(), Step(np.arange(1)))
        head = Rubi(example) if debias == "rubi" else LearnedMixin(example, binary=self.is_soft)
        network.add_module(DEBIASING_HEAD, head)
        return network

    def loss(self, network: nn.Module, step: Step) -> Tensor:
        if self.is_soft:
            targets = self.questions.tensor(self._target_matrix[step.rows].toarray())
        else:
            targets = self.take(self.targets, step)

        def criterion(logits: Tensor) -> Tensor:
            if not self.is_soft:
                return functional.cross_entropy(logits, targets, reduction="none")
            logits = logits.float() + self._offset
            losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
            return losses.sum(1)

        head = getattr(network, DEBIASING_HEAD, None)
        if head is None:
            return criterion(self.logits(network, step))
        if isinstance(head, Rubi):
            return head(self.output(network, step), criterion)
        priors, type_of = self._priors
        return head(self.output(network, step), criterion, priors[self.take(type_of, step)])

    def score(self, network: nn.Module, step: Step) -> Tensor:
        chosen = self.logits(network, step).argmax(1).tolist()
        pairs = zip(chosen, self.questions.references(step.rows), strict=True)
        return torch.tensor([weighted(credit, self.answers[i], *given) for i, given in pairs])

    @cached_property
    def _target_matrix(self) -> Any:
        """The targets as a sparse matrix [questions, answers]."""
        from scipy.sparse import csr_array

        shape = (len(self.targets), len(self.answers))
        if not self.is_soft:
            rows = self.training_rows
            return csr_array((np.ones(len(rows), np.float32), (rows, self.targets[rows])), shape)
        index_of, clean = {answer: i for i, answer in enumerate(self.answers)}, cache(clean_answer)
        entries = [
            (weighted(credit, answer, given, weights), row, index_of[answer])
            for row, (given, weights) in enumerate(self.questions.references(np.arange(shape[0])))
            for answer in index_of.keys() & map(clean, given)
        ]
        values, rows, columns = np.array(entries).reshape(-1, 3).T
        positions = rows.astype(int), columns.astype(int)
        return csr_array((values.astype(np.float32), positions), shape)

    @cached_property
    def _priors(self) -> tuple[Tensor, np.ndarray]:
        """Each question type's mean target in train [types, answers], and each question's type."""
        names = [self.questions.tokens.type_of(row) for row in range(len(self.targets))]
        types, type_of = np.unique(names, return_inverse=True)
        groups = (self.training_rows[type_of[self.training_rows] == i] for i in range(len(types)))
        means = [self._target_matrix[rows].sum(0) / max(len(rows), 1) for rows in groups]
        return self.questions.tensor(np.stack(means).astype(np.float32)), type_of
