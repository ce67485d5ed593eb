"""Bottom-up and top-down attention (Anderson et al., 2018), as the VQA-CP papers run it."""

from torch import nn
from torch.nn.utils.parametrizations import weight_norm

from vqalab.models.classifier.batch import Batch
from vqalab.models.classifier_family import Shape
from vqalab.models.layers import LastGruState, linear
from vqalab.models.losses import Output


def _layer(inputs: int, outputs: int) -> nn.Module:
    """Return a linear layer and a ReLU, with one weight norm for the whole matrix."""
    return nn.Sequential(weight_norm(linear(inputs, outputs), dim=-1), nn.ReLU())


class UpDnNetwork(nn.Module):
    """A GRU's reading of the question attends to the regions, and multiplies the result."""

    batch_fields = ("full", "regions")
    is_capturable = True

    def __init__(self, shape: Shape, hidden: int) -> None:
        super().__init__()
        # Training adds this to each pretrained vector. A word that train lacks stays as it is.
        self.embed = nn.Embedding(shape.words, shape.vector_width, padding_idx=0)
        nn.init.zeros_(self.embed.weight)
        self.gru = LastGruState(shape.vector_width, hidden)
        self.attend_regions = _layer(shape.channels, hidden)
        self.attend_question = _layer(hidden, hidden)
        self.score = linear(hidden, 1, bias=False)
        # `seen` projects the attended image, and `asked` the question.
        self.seen, self.asked = _layer(shape.channels, hidden), _layer(hidden, hidden)
        self.widen, self.classify = _layer(hidden, 2 * hidden), linear(2 * hidden, shape.answers)

    def forward(self, batch: Batch) -> Output:
        words, lengths = batch.words("full")
        question = self.gru.read(batch.word_vectors("full") + self.embed(words), lengths)
        regions = batch.regions
        keys = regions.drop(self.attend_regions(regions.features))  # [images, regions, hidden]
        # The score of a product is a dot product, so the keys are not copied for each question.
        query = self.attend_question(question) * self.score.weight[0]
        attention = regions.weighted_sums(keys.transpose(1, 2), query).softmax(1)
        attended = regions.weighted_sums(regions.features, attention)
        joint = self.seen(attended) * self.asked(question)
        return Output(self.classify(batch.drop(self.widen(joint))), question, joint, attention)
