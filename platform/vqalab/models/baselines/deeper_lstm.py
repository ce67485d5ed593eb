"""d-LSTM Q and d-LSTM Q + norm I (Lu et al., 2015)."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from vqalab.models.baselines.families import DeeperLstm
from vqalab.models.classifier.questions import Batch
from vqalab.models.classifier_family import Shape
from vqalab.models.layers import linear, unit_mean_square
from vqalab.models.losses import Output

_LAYERS = 2


class Network(nn.Module):
    def __init__(self, settings: DeeperLstm, shape: Shape) -> None:
        super().__init__()
        sizes = settings.sizes
        self.embed = nn.Embedding(shape.words, sizes.embedding, padding_idx=0)
        self.lstm = nn.LSTM(sizes.embedding, sizes.lstm, _LAYERS, batch_first=True)
        self.question = linear(2 * _LAYERS * sizes.lstm, sizes.hidden, tanh=True)
        self.image = linear(shape.channels, sizes.hidden, tanh=True) if settings.image else None
        self.classify = linear(sizes.hidden, shape.answers)

    def forward(self, batch: Batch) -> Output:
        question = self._states(batch)
        hidden = self.question(batch.drop(question)).tanh()
        if self.image is not None:
            regions = batch.regions
            pooled = unit_mean_square(regions.features.mean(1))[regions.of_question]
            hidden = hidden * self.image(batch.drop(pooled)).tanh()
        return Output(self.classify(batch.drop(hidden)), question, hidden)

    def _states(self, batch: Batch) -> Tensor:
        """Both layers' hidden and cell states after the last word."""
        words, _ = batch.words("full")
        embedded = batch.drop(self.embed(words)).tanh().to(next(self.lstm.parameters()).dtype)
        # Only a packed sequence gives the cell states at each question's own end.
        packed = pack_padded_sequence(
            embedded, batch.lengths, batch_first=True, enforce_sorted=False
        )
        with torch.autocast(embedded.device.type, enabled=False):
            states = self.lstm(packed)[1]
        return torch.cat(states).transpose(0, 1).flatten(1).float()
