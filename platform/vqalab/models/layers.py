"""Layers that several families share."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from vqalab.models.classifier.questions import Batch


def linear(inputs: int, outputs: int, *, tanh: bool = False, bias: bool = True) -> nn.Linear:
    """A layer with Glorot's initialisation, scaled up if a `tanh` follows it.

    Torch's default shrinks the signal at each layer. Under it, GVQA's deepest path, from the
    answer loss back to the attention, never leaves chance.
    """
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.xavier_uniform_(layer.weight, nn.init.calculate_gain("tanh" if tanh else "linear"))
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def large_tanh(values: Tensor) -> Tensor:
    """`tanh`, by oneDNN where it can: torch's own CPU kernel is three to five times slower."""
    supported = values.dtype == torch.float32 or (
        values.dtype == torch.bfloat16 and torch.backends.cpu.get_cpu_capability() == "AVX512"
    )
    if values.is_cpu and supported and torch.backends.mkldnn.is_available():
        return _OneDnnTanh.apply(values)
    return values.tanh()


class _OneDnnTanh(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        result = values.to_mkldnn().tanh_().to_dense()
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


def unit_mean_square(values: Tensor) -> Tensor:
    """L2 normalisation of the last axis, at the scale that Glorot's initialisation expects."""
    return nn.functional.rms_norm(values, values.shape[-1:], eps=1e-12)


class _Reader(nn.RNNBase):
    def read(self, words: Tensor, lengths: Tensor) -> Tensor:
        """The state after each sequence's last word. An empty one reads one padding word."""
        return self.last(self.states(words), lengths)

    @staticmethod
    def last(states: Tensor, lengths: Tensor) -> Tensor:
        # Padding is on the right, so it cannot reach the state that we pick.
        return states[torch.arange(len(states), device=states.device), (lengths - 1).clamp(min=0)]

    def states(self, words: Tensor) -> Tensor:
        if words.is_cpu and torch.get_autocast_dtype("cpu") != torch.float16:
            return self(words)[0]
        # Under autocast cuDNN runs in float16 even for bfloat16, where no loss scaling guards it.
        # Most CPUs have no float16 LSTM.
        with torch.autocast(words.device.type, enabled=False):
            return self(words.float())[0].to(words.dtype)


class LastState(_Reader, nn.LSTM):
    def __init__(self, input_size: int, hidden_size: int) -> None:
        nn.LSTM.__init__(self, input_size, hidden_size, batch_first=True)


class LastGruState(_Reader, nn.GRU):
    def __init__(self, input_size: int, hidden_size: int) -> None:
        nn.GRU.__init__(self, input_size, hidden_size, batch_first=True)


class StackedAttention(nn.Module):
    """Two hops of attention over an image's regions (Yang et al., 2016).

    All three projections of the regions are made once per image, not once per question.
    """

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.embed = linear(channels, size, tanh=True)
        self.first, self.second = _Hop(size), _Hop(size)

    def forward(self, question: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The second hop's image vector, its query, and its weights [questions, regions]."""
        regions = batch.regions
        embedded = regions.drop(large_tanh(self.embed(regions.features)))  # [images, regions, size]
        seen, _ = self.first(embedded, question, batch)
        query = seen + question
        seen, weights = self.second(embedded, query, batch)
        return seen, query, weights


class _Hop(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.regions = linear(size, size, tanh=True, bias=False)
        self.query = linear(size, size, tanh=True)
        self.score = linear(size, 1, bias=False)  # a bias would cancel in the softmax

    def forward(self, embedded: Tensor, query: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        keys, query, images = self.regions(embedded), self.query(query), batch.regions.of_question
        if keys.is_cuda and self.training:
            scores = fused_scores()(keys, images, query, self.score.weight[0], batch.noise.rate)
        else:
            joint = keys.index_select(0, images).add_(query[:, None])  # [questions, regions, size]
            scores = self.score(batch.drop(large_tanh(joint))).squeeze(2)
        weights = scores.softmax(1)
        return batch.regions.weighted_sums(embedded, weights), weights


@cache
def fused_scores() -> Callable[..., Tensor]:
    """A hop's scores without its largest tensor, which a GPU would mostly spend its time moving."""
    import torch._dynamo

    def scores(keys: Tensor, images: Tensor, query: Tensor, weight: Tensor, rate: float) -> Tensor:
        joint = (keys[images] + query[:, None]).tanh()
        return (nn.functional.dropout(joint, rate) * weight.to(joint.dtype)).sum(2)

    compiled = torch.compile(scores, dynamic=True)

    def compiled_if_possible(*arguments: Tensor | float) -> Tensor:
        # A C compiler or Triton may be missing. The option holds only in the thread that sets it.
        with torch._dynamo.config.patch(suppress_errors=True):
            return compiled(*arguments)  # type: ignore[arg-type]

    return compiled_if_possible
