"""What a network that scores a fixed list of answers is trained to do."""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vqalab.data.answer_vocabulary import answer_numbers
from vqalab.data.text import clean_answer
from vqalab.metrics.accuracy import credit, weighted
from vqalab.models.classifier.questions import Batch, QuestionObjective, Questions
from vqalab.models.losses import LearnedMixin, Output, Rubi
from vqalab.training.dropout import Noise

HEAD = "debiasing_head"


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
        sigmoid_start: str = "even",
    ) -> None:
        # An offset that all answers share acts as the last layer's bias, and changes no ranking.
        self._offset = -math.log(len(answers)) if sigmoid_start == "prior" else 0.0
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
            network.add_module(HEAD, head)
            return network

        return build if method == "none" else build_with_head

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        targets = self._targets(batch)

        def criterion(logits: Tensor) -> Tensor:
            if not self.is_soft:
                return functional.cross_entropy(logits, targets, reduction="none")
            logits = logits.float() + self._offset
            each = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
            return each.sum(1)

        if (head := getattr(network, HEAD, None)) is None:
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
            (weighted(credit, answer, given, weights), row, number_of[answer])
            for row, (given, weights) in enumerate(self.questions.references(np.arange(shape[0])))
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
