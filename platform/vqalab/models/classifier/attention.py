"""The attention over an image's regions that SAN and GVQA share."""

from torch import Tensor, nn

from vqalab.models.classifier.batch import Batch
from vqalab.models.layers import large_tanh, linear


class StackedAttention(nn.Module):
    """Two hops of attention over an image's regions (Yang et al., 2016).

    All three projections of the regions are made once per image, not once per question.
    """

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.embed = linear(channels, size, tanh=True)
        self.first, self.second = _Hop(size), _Hop(size)

    def forward(self, question: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the second hop's image vector, its query, and its weights [questions, regions]."""
        regions = batch.regions
        embedded = regions.drop(large_tanh(self.embed(regions.features)))  # [images, regions, size]
        query = self.first(embedded, question, batch)[0] + question
        attended, weights = self.second(embedded, query, batch)
        return attended, query, weights


class _Hop(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.regions = linear(size, size, tanh=True, bias=False)
        self.query = linear(size, size, tanh=True)
        self.score = linear(size, 1, bias=False)  # A bias would cancel in the softmax.

    def forward(self, embedded: Tensor, query: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        keys, query = batch.regions.per_question(self.regions(embedded)), self.query(query)
        joint = keys.add_(query[:, None])  # [questions, regions, size]
        weights = self.score(batch.drop(large_tanh(joint))).squeeze(2).softmax(1)
        return batch.regions.weighted_sums(embedded, weights), weights
