"""GVQA's networks, layer for layer as in the authors' released model.

Every constructor takes plain values, so a trained network is rebuilt from its recorded design.
`width` is always that of the word vectors, and `lstm` is an LSTM's embedding and hidden sizes.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from vqalab.models.classifier.attention import StackedAttention
from vqalab.models.classifier.batch import Batch
from vqalab.models.layers import LastState, linear

# `QuestionEncoder` projects each distinct word once, not each of its occurrences.
_QUESTION = frozenset({"full", "distinct_words"})


class QuestionEncoder(nn.Module):
    """An LSTM over a projection of the question's pretrained word vectors."""

    def __init__(self, width: int, embedding: int, hidden: int) -> None:
        super().__init__()
        self.embed = linear(width, embedding, tanh=True)
        self.lstm = LastState(embedding, hidden)

    def forward(self, batch: Batch, form: str = "full", *, tanh: bool = True) -> Tensor:
        words, vectors = batch.vector_lookup(form)
        embedded = batch.drop(nn.functional.embedding(words, self.embed(vectors)))
        return self.lstm.read(embedded.tanh() if tanh else embedded, batch.texts[form].lengths)


class QuestionClassifier(nn.Module):
    """Gives logits from the whole question: one for yes/no, or the ACP's one for each cluster."""

    batch_fields = _QUESTION
    is_capturable = True

    def __init__(self, width: int, embedding: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.encode = QuestionEncoder(width, embedding, hidden)
        self.classify = linear(hidden, classes)

    def forward(self, batch: Batch) -> Tensor:
        return self.classify(batch.drop(self.encode(batch)))

    def probabilities(self, batch: Batch) -> Tensor:
        logits = self(batch).float()
        return logits.sigmoid() if logits.shape[1] == 1 else logits.softmax(1)


class VisualConceptClassifier(nn.Module):
    """The VCC. The question reaches its classifiers through the attention weights alone."""

    is_capturable = True

    def __init__(
        self,
        form: str,
        width: int,
        channels: int,
        embedding: int,
        hidden: int,
        head: int,
        concepts: int,
    ) -> None:
        super().__init__()
        self.form, self.batch_fields = form, {form, "distinct_words", "regions"}
        self.encode = QuestionEncoder(width, embedding, hidden)
        self.attention = StackedAttention(channels, hidden)
        self.hidden = linear(hidden, head, tanh=True)
        self.classify = linear(head, concepts)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return a logit for each concept, and the last hop's attention [questions, regions]."""
        attended, _, attention = self.attention(self.encode(batch, self.form, tanh=False), batch)
        hidden = self.hidden(batch.drop(attended)).tanh()
        return self.classify(batch.drop(hidden)), attention

    def probabilities(self, batch: Batch) -> Tensor:
        return self(batch)[0].float().sigmoid()


class AnswerPredictor(nn.Module):
    """The AP. With `lstm`, its own LSTM of the question stands in for the ACP."""

    is_capturable = True

    def __init__(
        self,
        fusion: str,
        width: int,
        hidden: int,
        lstm: Sequence[int] | None,
        cluster_of_concept: Sequence[int],
        answers: int,
    ) -> None:
        super().__init__()
        self.fusion, self.batch_fields = fusion, _QUESTION if lstm else frozenset()
        concepts = len(cluster_of_concept)
        self.cluster_of_concept = nn.Buffer(torch.tensor(cluster_of_concept), persistent=False)
        self.lstm = QuestionClassifier(width, lstm[0], lstm[1], concepts) if lstm else None
        self.first = linear(concepts, hidden, tanh=True)
        self.second = linear(hidden, hidden, tanh=True)
        self.classify = linear(hidden, answers)

    def forward(self, batch: Batch, concepts: Tensor, clusters: Tensor | None = None) -> Tensor:
        """Return logits over the answers, from the probabilities of the VCC and the ACP."""
        if self.lstm is not None:
            wanted = self.lstm(batch).tanh()
        else:
            assert clusters is not None
            wanted = clusters[:, self.cluster_of_concept]
        hidden = batch.drop(_fuse(concepts, wanted, self.fusion))
        hidden = batch.drop(self.first(hidden).tanh())
        return self.classify(batch.drop(self.second(hidden).tanh()))


class VisualVerifier(nn.Module):
    """The VV. With `lstm`, its own LSTM of the whole question stands in for the CE."""

    is_capturable = True

    def __init__(
        self,
        fusion: str,
        width: int,
        hidden: int,
        ce: int,
        lstm: Sequence[int] | None,
        concepts: int,
    ) -> None:
        super().__init__()
        self.fusion, self.batch_fields = fusion, _QUESTION if lstm else {"extracted"}
        self.lstm = QuestionEncoder(width, lstm[0], lstm[1]) if lstm else None
        self.embed = linear(lstm[1] if lstm else width, ce, tanh=True)
        self.to_concepts = linear(ce, concepts, tanh=True)
        self.hidden = linear(concepts, hidden, tanh=True)
        self.classify = linear(hidden, 2)

    def forward(self, batch: Batch, concepts: Tensor) -> Tensor:
        """Return the logits of yes and no, from the VCC's probabilities [questions, concepts]."""
        asked = self.lstm(batch) if self.lstm else _mean_of_known(batch.extras["extracted"])
        asked = batch.drop(self.to_concepts(batch.drop(self.embed(asked).tanh())).tanh())
        hidden = self.hidden(batch.drop(_fuse(concepts, asked, self.fusion))).tanh()
        return self.classify(batch.drop(hidden))


class Answerer(nn.Module):
    """The VCC with both of its heads."""

    is_capturable = True

    def __init__(self, vcc: dict[str, Any], ap: dict[str, Any], vv: dict[str, Any]) -> None:
        super().__init__()
        self.vcc = VisualConceptClassifier(**vcc)
        self.ap = AnswerPredictor(**ap)
        self.vv = VisualVerifier(**vv)
        self.batch_fields = self.vcc.batch_fields | self.ap.batch_fields | self.vv.batch_fields

    def forward(
        self, batch: Batch, is_binary: Tensor, clusters: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return logits over all answers, the concepts' probabilities, and the attention.

        The logits are −∞ for the answers of the head that `is_binary` does not choose.
        """
        logits, attention = self.vcc(batch)
        concepts = logits.float().sigmoid()
        binary = self.vv(batch, concepts).masked_fill(~is_binary[:, None], -torch.inf)
        other = self.ap(batch, concepts, clusters).masked_fill(is_binary[:, None], -torch.inf)
        return torch.cat([binary, other], 1), concepts, attention


def _fuse(concepts: Tensor, question: Tensor, fusion: str) -> Tensor:
    return (concepts * question if fusion == "product" else concepts + question).tanh()


def _mean_of_known(vectors: Tensor) -> Tensor:
    """Average [questions, words, width] over the words, leaving out padding and unknown words."""
    known = vectors.any(2).sum(1, keepdim=True)
    return vectors.sum(1) / known.clamp(min=1)
