"""A neural module network (Andreas et al., 2016), with layouts from part-of-speech rules.

Each question is describe[opening](find[word]), or describe[opening](and(find[word], find[word])).
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from vqalab.models.baselines.families import Nmn
from vqalab.models.classifier.grammar import concept_of, content_words
from vqalab.models.classifier.questions import Batch, Questions
from vqalab.models.classifier_family import Shape
from vqalab.models.layers import LastState, linear
from vqalab.models.losses import Output

_VERIFYING = frozenset({
    "is", "are", "was", "were", "do", "does", "did", "has", "have", "can", "could", "will", "would",
})  # fmt: skip


def layout(question: Sequence[str]) -> list[str]:
    """Two words that label *describe*, and two for *find*; an empty one is absent."""
    leaves = content_words(question)[: 2 if _VERIFYING.intersection(question[:1]) else 1]
    return [*[*question, "", ""][:2], *[*leaves, "", ""][:2]]


def _layouts(questions: Questions) -> np.ndarray:
    tokens, known = questions.tokens, questions.vocabulary
    rows = (
        [tokens.words[number] for number in tokens.full[row]] for row in range(len(tokens.full))
    )
    return np.array(
        [
            [known.get(concept_of(w), known.get(w, 0)) if w else 0 for w in layout(row)]
            for row in rows
        ]
    )


class Network(nn.Module):
    def __init__(self, settings: Nmn, shape: Shape) -> None:
        super().__init__()
        sizes = settings.sizes
        self.find_regions = linear(shape.channels, sizes.find)
        # An absent or unknown first word has the zero vector, which makes the generic layout.
        self.find_word = nn.Embedding(shape.words, sizes.find, padding_idx=0)
        self.find_score = linear(sizes.find, 1, bias=False)
        self.describe = linear(shape.channels, sizes.hidden)
        self.opening = nn.ModuleList(nn.Embedding(shape.words, sizes.hidden, 0) for _ in range(2))
        self.embed = nn.Embedding(shape.words, sizes.embedding, padding_idx=0)
        self.lstm = LastState(sizes.embedding, sizes.lstm)
        self.from_lstm = linear(sizes.lstm, sizes.hidden)
        self.classify = linear(sizes.hidden, shape.answers)

    def forward(self, batch: Batch) -> Output:
        first, second, leaf, other = batch.take(batch.questions.derived(_layouts)).unbind(1)
        regions = batch.regions
        projected = self.find_regions(regions.features)[regions.of_question]

        def find(word: torch.Tensor) -> torch.Tensor:
            return self.find_score((projected + self.find_word(word)[:, None]).relu()).squeeze(2)

        # *and* is the product of two attentions, and so the sum of their logits.
        attention = (find(leaf) + find(other) * (other > 0)[:, None]).softmax(1)
        label = 1 + (self.opening[0](first) + self.opening[1](second)) / 2
        described = self.describe(regions.weighted_sums(regions.features, attention)) * label
        words, lengths = batch.words("full")
        question = self.lstm.read(self.embed(words).tanh(), lengths)
        hidden = (described + self.from_lstm(batch.drop(question))).relu()
        return Output(self.classify(batch.drop(hidden)), question, hidden, attention)
