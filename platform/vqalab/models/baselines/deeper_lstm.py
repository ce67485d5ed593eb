"""d-LSTM Q and d-LSTM Q + norm I (Lu et al., 2015)."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from vqalab.devices.transfer import to_device
from vqalab.models.classifier.batch import Batch
from vqalab.models.classifier_family import Shape
from vqalab.models.layers import linear, unit_mean_square
from vqalab.models.losses import Output

_LAYERS = 2


class DeeperLstmNetwork(nn.Module):
    """A two-layer LSTM's final states, multiplied by the pooled image if there is one."""

    batch_fields = ("full", "regions")

    def __init__(self, shape: Shape, embedding: int, lstm: int, hidden: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(shape.words, embedding, padding_idx=0)
        self.lstm = nn.LSTM(embedding, lstm, _LAYERS, batch_first=True)
        self.question = linear(2 * _LAYERS * lstm, hidden, tanh=True)
        self.image = linear(shape.channels, hidden, tanh=True) if shape.channels else None
        self.classify = linear(hidden, shape.answers)

    def forward(self, batch: Batch) -> Output:
        question = self._states(batch)
        hidden = self.question(batch.drop(question)).tanh()
        if self.image is not None:
            regions = batch.regions
            pooled = unit_mean_square(regions.features.mean(1))[regions.of_question]
            hidden = hidden * self.image(batch.drop(pooled)).tanh()
        return Output(self.classify(batch.drop(hidden)), question, hidden)

    def _states(self, batch: Batch) -> Tensor:
        """Return both layers' hidden and cell states after the last word [questions, 4 * lstm]."""
        words, _ = batch.words("full")
        embedded = batch.drop(self.embed(words)).tanh().to(next(self.lstm.parameters()).dtype)
        # Only a packed sequence gives the cell states at each question's own end. We sort for it,
        # because torch would wait for the GPU to send it the order.
        lengths, order = batch.texts["full"].cpu_lengths.clamp(min=1).sort(descending=True)
        order, inverse = to_device(torch.stack([order, order.argsort()]), embedded.device)
        packed = pack_padded_sequence(embedded[order], lengths, batch_first=True)
        with torch.autocast(embedded.device.type, enabled=False):
            states = self.lstm(packed)[1]
        return torch.cat(states).transpose(0, 1).flatten(1)[inverse].float()
