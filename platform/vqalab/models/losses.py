"""A network's output, and the heads that keep the network from learning the language prior.

A head is used only in training, so that the network need not learn what the question gives away.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqalab.errors import PermanentError
from vqalab.models.layers import linear

Criterion = Callable[[Tensor], Tensor]
"""A function from logits to each question's loss."""

_ENTROPY_WEIGHT = 0.36


class Output(NamedTuple):
    """What a classifier's network returns when it has more to give than logits.

    Attributes:
        logits: The scores [questions, answers].
        question: A vector [questions, any] made from the words alone. `debias: rubi` needs it.
        hidden: The input [questions, any] of the last layer. `debias: lmh` needs it.
        attention: Weights [questions, regions], which are saved with the predictions and shown in
            the report.

    Example:
        return Output(self.classify(hidden), question, hidden, attention=weights)
    """

    logits: Tensor
    question: Tensor | None = None
    hidden: Tensor | None = None
    attention: Tensor | None = None


def as_output(result: Tensor | Output) -> Output:
    """Return a network's result as an `Output`, even if it gave only logits."""
    return result if isinstance(result, Output) else Output(result)


def _require(output: Output, field: str, method: str) -> Tensor:
    value = getattr(output, field)
    if value is None:
        raise PermanentError(f"debias: {method} needs an Output with `{field}` from the network")
    return value


class Rubi(nn.Module):
    """RUBi (Cadene et al., 2019): a branch that reads only the question masks the logits."""

    def __init__(self, example: Output) -> None:
        super().__init__()
        width, answers = _require(example, "question", "rubi").shape[1], example.logits.shape[1]
        self.guess = nn.Sequential(
            linear(width, width), nn.ReLU(), linear(width, width), nn.ReLU(), linear(width, answers)
        )
        self.classify = linear(answers, answers)

    def forward(self, output: Output, criterion: Criterion) -> Tensor:
        """Return each question's loss of the masked logits, plus that of the branch alone."""
        guess = self.guess(_require(output, "question", "rubi").detach())
        # GVQA closes the other branch's answers with −∞, whose product has no gradient.
        closed = output.logits.isinf()
        masked = output.logits.masked_fill(closed, 0) * guess.sigmoid()
        return criterion(masked.masked_fill(closed, -torch.inf)) + criterion(self.classify(guess))


class LearnedMixin(nn.Module):
    """LMH (Clark et al., 2019): the question type's prior is mixed in under a learned gate."""

    def __init__(self, example: Output, *, binary: bool) -> None:
        super().__init__()
        self.gate = linear(_require(example, "hidden", "lmh").shape[1], 1)
        self.smoothing, self.binary = nn.Parameter(torch.tensor([-1.0])), binary

    def forward(self, output: Output, criterion: Criterion, prior: Tensor) -> Tensor:
        """Return each question's loss, given its type's `prior` [questions, answers]."""
        gate = functional.softplus(self.gate(_require(output, "hidden", "lmh")).float())
        smoothing = self.smoothing.sigmoid()
        bias = gate * (prior + smoothing).log()
        if self.binary:  # Each answer is then a choice between yes and no.
            bias = bias - gate * (1 - prior + smoothing).log()
            entropy = (functional.softplus(bias) - bias * bias.sigmoid()).mean(1)
        else:
            entropy = -(bias.softmax(1) * bias.log_softmax(1)).sum(1)
        # Without the entropy's cost, the gate would close and the network learn the prior again.
        return criterion(output.logits + bias) + _ENTROPY_WEIGHT * entropy
