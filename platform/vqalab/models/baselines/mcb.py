"""Multimodal compact bilinear pooling with attention (Fukui et al., 2016)."""

import torch
from torch import Tensor, nn

from vqalab.models.classifier.batch import Batch
from vqalab.models.classifier_family import Shape
from vqalab.models.layers import LastState, linear, unit_mean_square
from vqalab.models.losses import Output

_ROOT_OFFSET = 1e-3  # The square root's slope is infinite at zero.


class CountSketch(nn.Module):
    """A fixed random projection that adds each input, with a random sign, to one of `size` places.

    The product of two sketches' spectra is the spectrum of a sketch of the inputs' outer product.
    """

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.places = nn.Buffer(torch.randint(size, (inputs,)))
        self.signs = nn.Buffer(torch.randint(2, (inputs,)) * 2.0 - 1)

    def forward(self, values: Tensor) -> Tensor:
        """Return the sketch's spectrum. It is computed in float32, since no FFT takes bfloat16."""
        signed = values.float() * self.signs
        sketch = signed.new_zeros(*signed.shape[:-1], self.size)
        return torch.fft.rfft(sketch.scatter_add_(-1, self.places.expand_as(signed), signed))

    def invert(self, spectrum: Tensor) -> Tensor:
        """Return the sketch that has this spectrum."""
        return torch.fft.irfft(spectrum, self.size)


class McbNetwork(nn.Module):
    """Pools the question with each region to attend, and then with the attended image to answer."""

    batch_fields = ("full", "regions")
    is_capturable = True

    def __init__(
        self, shape: Shape, embedding: int, lstm: int, sketch: int, attention: int, glimpses: int
    ) -> None:
        super().__init__()
        self.embed = nn.Embedding(shape.words, embedding, padding_idx=0)
        self.first = LastState(embedding + shape.vector_width, lstm)
        self.second = LastState(lstm, lstm)
        self.sketch_regions = CountSketch(shape.channels, sketch)
        self.sketch_query = CountSketch(2 * lstm, sketch)
        self.attend = nn.Sequential(
            linear(sketch, attention), nn.ReLU(), linear(attention, glimpses)
        )
        self.sketch_seen = CountSketch(glimpses * shape.channels, sketch)
        self.sketch_question = CountSketch(2 * lstm, sketch)
        self.classify = linear(sketch, shape.answers)

    def forward(self, batch: Batch) -> Output:
        question, regions = self._encode_question(batch), batch.regions
        features = unit_mean_square(regions.features)  # [images, regions, channels]
        spectra = self.sketch_regions(features)[regions.of_question]
        joint = self._pool(spectra * self.sketch_query(question)[:, None])
        glimpses = self.attend(batch.drop(joint)).float().softmax(1).unbind(2)
        attended = torch.cat([regions.weighted_sums(features, weights) for weights in glimpses], 1)
        hidden = self._pool(self.sketch_seen(attended) * self.sketch_question(question))
        logits = self.classify(batch.drop(hidden))
        return Output(logits, question, hidden, torch.stack(glimpses).mean(0))

    def _encode_question(self, batch: Batch) -> Tensor:
        words, lengths = batch.words("full")
        embedded = torch.cat([self.embed(words).tanh(), batch.word_vectors("full")], 2)
        states = self.first.states(embedded)
        both = torch.cat([states, self.second.states(batch.drop(states))], 2)
        return batch.drop(LastState.last(both, lengths))

    def _pool(self, spectrum: Tensor) -> Tensor:
        """Return the sketch with this spectrum, after a signed square root and normalisation."""
        pooled = self.sketch_seen.invert(spectrum)
        return unit_mean_square(pooled * (pooled.abs() + _ROOT_OFFSET).rsqrt())
