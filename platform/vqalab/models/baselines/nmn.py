"""A neural module network (Andreas et al., 2016), with layouts from part-of-speech rules.

Each question is describe[opening](find[word]), or describe[opening](and(find[word], find[word])).
"""

from torch import Tensor, nn

from vqalab.models.classifier.batch import Batch
from vqalab.models.classifier_family import Shape
from vqalab.models.layers import LastState, linear
from vqalab.models.losses import Output


class NmnNetwork(nn.Module):
    """The modules *find*, *and* and *describe*, added to an LSTM's reading of the question."""

    batch_fields = ("full", "regions", "layouts")
    is_capturable = True

    def __init__(self, shape: Shape, embedding: int, lstm: int, find: int, hidden: int) -> None:
        super().__init__()
        self.find_regions = linear(shape.channels, find)
        # An absent or unknown first word has the zero vector, which makes the generic layout.
        self.find_word = nn.Embedding(shape.words, find, padding_idx=0)
        self.find_score = linear(find, 1, bias=False)
        self.describe = linear(shape.channels, hidden)
        self.opening = nn.ModuleList(nn.Embedding(shape.words, hidden, 0) for _ in range(2))
        self.embed = nn.Embedding(shape.words, embedding, padding_idx=0)
        self.lstm = LastState(embedding, lstm)
        self.from_lstm = linear(lstm, hidden)
        self.classify = linear(hidden, shape.answers)

    def forward(self, batch: Batch) -> Output:
        first, second, target, other_target = batch.extras["layouts"].unbind(1)
        regions = batch.regions
        projected = self.find_regions(regions.features)[regions.of_question]

        def find(word: Tensor) -> Tensor:
            return self.find_score((projected + self.find_word(word)[:, None]).relu()).squeeze(2)

        # *and* is the product of two attentions, and so the sum of their logits.
        attention = (find(target) + find(other_target) * (other_target > 0)[:, None]).softmax(1)
        label = 1 + (self.opening[0](first) + self.opening[1](second)) / 2
        description = self.describe(regions.weighted_sums(regions.features, attention)) * label
        words, lengths = batch.words("full")
        question = self.lstm.read(self.embed(words).tanh(), lengths)
        hidden = (description + self.from_lstm(batch.drop(question))).relu()
        return Output(self.classify(batch.drop(hidden)), question, hidden, attention)
