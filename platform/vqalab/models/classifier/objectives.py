"""What a network that scores a fixed list of answers is trained to do."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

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


@dataclass(frozen=True)
class Step:
    """All that an objective's `loss` and `score` are given for some questions."""

    inputs: Batch
    labels: dict[str, Tensor]
    rows: np.ndarray
    """Only `score` may read these, since a CUDA graph replays `loss` on other tensors."""


class QuestionObjective(ABC):
    """The base of the classifiers' objectives. A subclass adds `labels`, `loss` and `score`."""

    def __init__(self, questions: Questions, trainable: np.ndarray, scorable: np.ndarray) -> None:
        self.questions = questions
        self.images = questions.images
        self.training_rows = np.flatnonzero(trainable)
        self.validation_rows = np.flatnonzero(scorable)
        self.expect = questions.prefetch

    def batch(self, network: nn.Module, rows: np.ndarray, noise: Noise) -> Step:
        """Return the labels of `rows`, and a `Batch` with only the tensors that `network` reads."""
        fields = self.fields(network)
        is_training_on_gpu = network.training and self.questions.device != "cpu"
        if is_training_on_gpu and getattr(network, "is_capturable", False):
            fields.add("few_shapes")
        labels = self.labels(network, rows).items()
        tensors = {name: self.questions.tensor(values) for name, values in labels}
        return Step(self.questions.batch(rows, fields, noise), tensors, rows)

    def fields(self, network: nn.Module) -> set[str]:
        return fields_read_by(network)

    @abstractmethod
    def labels(self, network: nn.Module, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the arrays that `loss` and `score` find in `Step.labels`."""


class AnswerObjective(QuestionObjective):
    """Trains a network to give logits over `answers`, and scores it by VQA accuracy.

    The `softmax` loss has the majority answer as its target, and the `binary` loss has every
    answer's VQA accuracy. Only the rows that the mask `among` marks take part.
    """

    questions: StoredQuestions
    debias = "none"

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

    def labels(self, network: nn.Module, rows: np.ndarray) -> dict[str, np.ndarray]:
        if not network.training:  # `score` reads the references themselves.
            return {}
        targets = self._target_matrix[rows].toarray() if self.is_soft else self.targets[rows]
        if self.debias == "lmh":
            return {"targets": targets, "types": self._priors[1][rows]}
        return {"targets": targets}

    def logits(self, network: nn.Module, step: Step) -> Tensor:
        return as_output(network(step.inputs)).logits

    def output(self, network: nn.Module, step: Step) -> Output:
        """Return the logits together with the vectors that a debiasing head reads."""
        return as_output(network(step.inputs))

    def build_with_head(self, build: Callable[[], nn.Module], debias: str) -> nn.Module:
        """Return `build()` with the head of the method `debias`, so that both train together."""
        self.debias = debias
        if debias == "none":
            return build()
        network = build().to(self.questions.device).eval()
        with torch.no_grad():
            example = self.output(network, self.batch(network, np.arange(1), Noise()))
        head = Rubi(example) if debias == "rubi" else LearnedMixin(example, binary=self.is_soft)
        network.add_module(DEBIASING_HEAD, head)
        return network

    def loss(self, network: nn.Module, step: Step) -> Tensor:
        targets = step.labels["targets"]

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
        return head(self.output(network, step), criterion, self._priors[0][step.labels["types"]])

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
