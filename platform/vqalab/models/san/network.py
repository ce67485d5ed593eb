"""SAN's network."""

from torch import nn

from vqalab.models.classifier.attention import StackedAttention
from vqalab.models.classifier.batch import Batch
from vqalab.models.classifier_family import Shape
from vqalab.models.layers import LastState, linear
from vqalab.models.losses import Output


class SanNetwork(nn.Module):
    """An LSTM reads the question in the given `form`, and queries the image's regions twice."""

    is_capturable = True

    def __init__(self, shape: Shape, form: str, embedding: int, hidden: int) -> None:
        super().__init__()
        self.form, self.batch_fields = form, {form, "regions"}
        self.embed = nn.Embedding(shape.words, embedding, padding_idx=0)
        self.lstm = LastState(embedding, hidden)
        self.attention = StackedAttention(shape.channels, hidden)
        self.classify = linear(hidden, shape.answers)

    def forward(self, batch: Batch) -> Output:
        words, lengths = batch.words(self.form)
        question = self.lstm.read(batch.drop(self.embed(words)).tanh(), lengths)
        attended, query, attention = self.attention(question, batch)
        hidden = attended + query
        return Output(self.classify(batch.drop(hidden)), question, hidden, attention)
