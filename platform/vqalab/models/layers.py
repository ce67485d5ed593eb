"""Layers that several families share."""

import torch
from torch import Tensor, nn

from vqalab.models.questions import Batch, Regions
from vqalab.training.dropout import Dropout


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


class LastState(nn.LSTM):
    """An LSTM's state after each sequence's last word. An empty one reads one padding word."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size, batch_first=True)

    def read(self, words: Tensor, lengths: Tensor) -> Tensor:
        # Padding is on the right, so it cannot reach the state that we pick.
        states, _ = self(words)
        return states[torch.arange(len(states), device=states.device), (lengths - 1).clamp(min=0)]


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
        regions: Regions = batch.regions
        embedded = regions.drop(self.embed(regions.features).tanh_())  # [images, regions, size]
        seen, _ = self.first(embedded, regions.of_question, question, batch.drop)
        query = seen + question
        seen, weights = self.second(embedded, regions.of_question, query, batch.drop)
        return seen, query, weights


class _Hop(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.regions = linear(size, size, tanh=True, bias=False)
        self.query = linear(size, size, tanh=True)
        self.score = linear(size, 1, bias=False)  # a bias would cancel in the softmax

    def forward(
        self, embedded: Tensor, of_question: Tensor, query: Tensor, drop: Dropout
    ) -> tuple[Tensor, Tensor]:
        joint = self.regions(embedded).index_select(0, of_question)  # [questions, regions, size]
        joint = drop(joint.add_(self.query(query)[:, None]).tanh_())
        weights = self.score(joint).squeeze(2).softmax(1)
        return (weights[:, None] @ embedded.index_select(0, of_question)).squeeze(1), weights
