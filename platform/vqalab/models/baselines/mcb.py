"""Multimodal compact bilinear pooling with attention (Fukui et al., 2016)."""

import torch
from torch import Tensor, nn

from vqalab.models.baselines.families import Mcb
from vqalab.models.classifier.questions import Batch
from vqalab.models.classifier_family import Shape
from vqalab.models.layers import LastState, linear, unit_mean_square
from vqalab.models.losses import Output

_ROOT_OFFSET = 1e-3  # the root's slope is infinite at zero


class CountSketch(nn.Module):
    """The product of two sketches' spectra is that of a sketch of their outer product."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.places = nn.Buffer(torch.randint(size, (inputs,)))
        self.signs = nn.Buffer(torch.randint(2, (inputs,)) * 2.0 - 1)

    def forward(self, values: Tensor) -> Tensor:
        """The spectrum, in float32, since no FFT takes bfloat16."""
        signed = values.float() * self.signs
        sketch = signed.new_zeros(*signed.shape[:-1], self.size)
        return torch.fft.rfft(sketch.scatter_add_(-1, self.places.expand_as(signed), signed))

    def pooled(self, spectrum: Tensor) -> Tensor:
        return torch.fft.irfft(spectrum, self.size)


class Network(nn.Module):
    def __init__(self, settings: Mcb, shape: Shape) -> None:
        super().__init__()
        sizes = settings.sizes
        self.embed = nn.Embedding(shape.words, sizes.embedding, padding_idx=0)
        self.first = LastState(sizes.embedding + shape.vector_width, sizes.lstm)
        self.second = LastState(sizes.lstm, sizes.lstm)
        self.sketch_regions = CountSketch(shape.channels, sizes.sketch)
        self.sketch_query = CountSketch(2 * sizes.lstm, sizes.sketch)
        self.attend = nn.Sequential(
            linear(sizes.sketch, sizes.attention),
            nn.ReLU(),
            linear(sizes.attention, sizes.glimpses),
        )
        self.sketch_seen = CountSketch(sizes.glimpses * shape.channels, sizes.sketch)
        self.sketch_question = CountSketch(2 * sizes.lstm, sizes.sketch)
        self.classify = linear(sizes.sketch, shape.answers)

    def forward(self, batch: Batch) -> Output:
        question, regions = self._question(batch), batch.regions
        features = unit_mean_square(regions.features)  # [images, regions, channels]
        spectra = self.sketch_regions(features)[regions.of_question]
        joint = self._normalised(spectra * self.sketch_query(question)[:, None])
        glimpses = self.attend(batch.drop(joint)).float().softmax(1).unbind(2)
        seen = torch.cat([regions.weighted_sums(features, weights) for weights in glimpses], 1)
        hidden = self._normalised(self.sketch_seen(seen) * self.sketch_question(question))
        logits = self.classify(batch.drop(hidden))
        return Output(logits, question, hidden, torch.stack(glimpses).mean(0))

    def _question(self, batch: Batch) -> Tensor:
        words, lengths = batch.words("full")
        embedded = torch.cat([self.embed(words).tanh(), batch.word_vectors("full")], 2)
        states = self.first.states(embedded)
        both = torch.cat([states, self.second.states(batch.drop(states))], 2)
        return batch.drop(LastState.last(both, lengths))

    def _normalised(self, spectrum: Tensor) -> Tensor:
        pooled = self.sketch_seen.pooled(spectrum)
        return unit_mean_square(pooled * (pooled.abs() + _ROOT_OFFSET).rsqrt())
