"""SAN's network."""

from torch import nn

from vqalab.models.classifier.questions import Batch
from vqalab.models.classifier_family import Shape
from vqalab.models.layers import LastState, StackedAttention, linear
from vqalab.models.losses import Output
from vqalab.models.san.family import SanSizes


class SanNetwork(nn.Module):
    def __init__(self, form: str, sizes: SanSizes, shape: Shape) -> None:
        super().__init__()
        self.form = form
        self.embed = nn.Embedding(shape.words, sizes.embedding, padding_idx=0)
        self.lstm = LastState(sizes.embedding, sizes.hidden)
        self.attention = StackedAttention(shape.channels, sizes.hidden)
        self.classify = linear(sizes.hidden, shape.answers)

    def forward(self, batch: Batch) -> Output:
        words, lengths = batch.words(self.form)
        question = self.lstm.read(batch.drop(self.embed(words)).tanh(), lengths)
        seen, query, attention = self.attention(question, batch)
        hidden = seen + query
        return Output(self.classify(batch.drop(hidden)), question, hidden, attention)
