"""A classifier's loss, and the heads that keep it from learning the language prior.

A head is used in training alone, so that the network need not explain what the question gives away.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqalab.errors import PermanentError
from vqalab.models.layers import linear

Criterion = Callable[[Tensor], Tensor]
"""From logits to each question's loss."""

_ENTROPY_WEIGHT = 0.36


class Output(NamedTuple):
    logits: Tensor
    question: Tensor | None = None
    """[questions, any] from the words alone; RUBi needs it."""
    hidden: Tensor | None = None
    """[questions, any] before the last layer; LMH needs it."""
    attention: Tensor | None = None
    """[questions, regions], which is saved with the predictions."""

    @classmethod
    def of(cls, result: "Tensor | Output") -> "Output":
        return result if isinstance(result, Output) else cls(result)

    def required(self, field: str, method: str) -> Tensor:
        if (value := getattr(self, field)) is None:
            raise PermanentError(
                f"debias: {method} needs an Output with `{field}` from the network"
            )
        return value


class Rubi(nn.Module):
    """A branch that sees only the question masks the logits (Cadene et al., 2019)."""

    def __init__(self, example: Output) -> None:
        super().__init__()
        width, answers = example.required("question", "rubi").shape[1], example.logits.shape[1]
        self.guess = nn.Sequential(
            linear(width, width), nn.ReLU(), linear(width, width), nn.ReLU(), linear(width, answers)
        )
        self.classify = linear(answers, answers)

    def forward(self, output: Output, criterion: Criterion) -> Tensor:
        guess = self.guess(output.required("question", "rubi").detach())
        # GVQA closes the other branch's answers with −∞, whose product has no gradient.
        closed = output.logits.isinf()
        masked = output.logits.masked_fill(closed, 0) * guess.sigmoid()
        return criterion(masked.masked_fill(closed, -torch.inf)) + criterion(self.classify(guess))


class LearnedMixin(nn.Module):
    """The question type's prior is mixed in, under a learned gate (Clark et al., 2019)."""

    def __init__(self, example: Output, *, binary: bool) -> None:
        super().__init__()
        self.gate = linear(example.required("hidden", "lmh").shape[1], 1)
        self.smoothing, self.binary = nn.Parameter(torch.tensor([-1.0])), binary

    def forward(self, output: Output, criterion: Criterion, prior: Tensor) -> Tensor:
        gate = functional.softplus(self.gate(output.required("hidden", "lmh")).float())
        smoothing = self.smoothing.sigmoid()
        bias = gate * (prior + smoothing).log()
        if self.binary:  # each answer is then a choice between yes and no
            bias = bias - gate * (1 - prior + smoothing).log()
            entropy = (functional.softplus(bias) - bias * bias.sigmoid()).mean(1)
        else:
            entropy = -(bias.softmax(1) * bias.log_softmax(1)).sum(1)
        # Without the entropy's cost, the gate would close and the network learn the prior again.
        return criterion(output.logits + bias) + _ENTROPY_WEIGHT * entropy
