"""Bottom-up and top-down attention (Anderson et al., 2018), as the VQA-CP papers run it."""

from torch import nn
from torch.nn.utils.parametrizations import weight_norm

from vqalab.models.baselines.families import UpDn
from vqalab.models.classifier.questions import Batch
from vqalab.models.classifier_family import Shape
from vqalab.models.layers import LastGruState, linear
from vqalab.models.losses import Output


def _layer(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(weight_norm(linear(inputs, outputs), dim=-1), nn.ReLU())  # one norm in all


class Network(nn.Module):
    def __init__(self, settings: UpDn, shape: Shape) -> None:
        super().__init__()
        size = settings.sizes.hidden
        # What training adds to each pretrained vector; a word that train lacks keeps its own.
        self.embed = nn.Embedding(shape.words, shape.vector_width, padding_idx=0)
        nn.init.zeros_(self.embed.weight)
        self.gru = LastGruState(shape.vector_width, size)
        self.attend_regions, self.attend_question = _layer(shape.channels, size), _layer(size, size)
        self.score = linear(size, 1, bias=False)
        self.seen, self.asked = _layer(shape.channels, size), _layer(size, size)
        self.widen, self.classify = _layer(size, 2 * size), linear(2 * size, shape.answers)

    def forward(self, batch: Batch) -> Output:
        words, lengths = batch.words("full")
        question = self.gru.read(batch.word_vectors("full") + self.embed(words), lengths)
        regions = batch.regions
        keys = regions.drop(self.attend_regions(regions.features))  # [images, regions, size]
        # The score of a product is a dot product, so the keys are not copied for each question.
        query = self.attend_question(question) * self.score.weight[0]
        attention = regions.weighted_sums(keys.transpose(1, 2), query).softmax(1)
        hidden = self.seen(regions.weighted_sums(regions.features, attention)) * self.asked(
            question
        )
        return Output(self.classify(batch.drop(self.widen(hidden))), question, hidden, attention)
