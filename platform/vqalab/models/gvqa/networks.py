"""GVQA's parts, layer for layer as in the authors' released model.

Every constructor takes plain numbers, so a trained part is rebuilt from its recorded design.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from vqalab.models.classifier.questions import Batch
from vqalab.models.layers import LastState, StackedAttention, linear


class QuestionEncoder(nn.Module):
    def __init__(self, width: int, embedding: int, hidden: int) -> None:
        super().__init__()
        self.embed = linear(width, embedding, tanh=True)
        self.lstm = LastState(embedding, hidden)

    def forward(self, batch: Batch, form: str = "full", *, squash: bool = True) -> Tensor:
        vectors, words, lengths = batch.distinct_words(form)
        embedded = batch.drop(nn.functional.embedding(words, self.embed(vectors)))
        return self.lstm.read(embedded.tanh() if squash else embedded, lengths)


class QuestionClassifier(nn.Module):
    """Logits from the whole question: one for the yes/no router, one per cluster for the ACP."""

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
        self.form = form
        self.encode = QuestionEncoder(width, embedding, hidden)
        self.attention = StackedAttention(channels, hidden)
        self.hidden = linear(hidden, head, tanh=True)
        self.classify = linear(head, concepts)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """A logit for each concept, and the last hop's attention."""
        seen, _, attention = self.attention(self.encode(batch, self.form, squash=False), batch)
        hidden = self.hidden(batch.drop(seen)).tanh()
        return self.classify(batch.drop(hidden)), attention

    def probabilities(self, batch: Batch) -> Tensor:
        return self(batch)[0].float().sigmoid()


class AnswerPredictor(nn.Module):
    """The AP. With `lstm`, its own LSTM of the question stands in for the ACP."""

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
        self.fusion = fusion
        concepts = len(cluster_of_concept)
        self.cluster_of_concept = nn.Buffer(torch.tensor(cluster_of_concept), persistent=False)
        self.lstm = QuestionClassifier(width, lstm[0], lstm[1], concepts) if lstm else None
        self.first = linear(concepts, hidden, tanh=True)
        self.second = linear(hidden, hidden, tanh=True)
        self.classify = linear(hidden, answers)

    def forward(self, batch: Batch, concepts: Tensor, clusters: Tensor | None) -> Tensor:
        if self.lstm is not None:
            wanted = self.lstm(batch).tanh()
        else:
            assert clusters is not None
            wanted = clusters[:, self.cluster_of_concept]
        hidden = batch.drop(_fused(concepts, wanted, self.fusion))
        hidden = batch.drop(self.first(hidden).tanh())
        return self.classify(batch.drop(self.second(hidden).tanh()))


class VisualVerifier(nn.Module):
    """The VV. With `lstm`, its own LSTM of the whole question stands in for the CE."""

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
        self.fusion = fusion
        self.lstm = QuestionEncoder(width, lstm[0], lstm[1]) if lstm else None
        self.embed = linear(lstm[1] if lstm else width, ce, tanh=True)
        self.to_concepts = linear(ce, concepts, tanh=True)
        self.hidden = linear(concepts, hidden, tanh=True)
        self.classify = linear(hidden, 2)

    def forward(self, batch: Batch, concepts: Tensor) -> Tensor:
        asked = _extracted_vector(batch) if self.lstm is None else self.lstm(batch)
        asked = batch.drop(self.to_concepts(batch.drop(self.embed(asked).tanh())).tanh())
        hidden = self.hidden(batch.drop(_fused(concepts, asked, self.fusion))).tanh()
        return self.classify(batch.drop(hidden))


class Answerer(nn.Module):
    """The VCC with both of its heads."""

    def __init__(self, vcc: dict[str, Any], ap: dict[str, Any], vv: dict[str, Any]) -> None:
        super().__init__()
        self.vcc = VisualConceptClassifier(**vcc)
        self.ap = AnswerPredictor(**ap)
        self.vv = VisualVerifier(**vv)

    def forward(
        self, batch: Batch, is_binary: Tensor, clusters: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Logits over all answers, closed outside each question's branch; concepts; attention."""
        logits, attention = self.vcc(batch)
        concepts = logits.float().sigmoid()
        binary = self.vv(batch, concepts).masked_fill(~is_binary[:, None], -torch.inf)
        other = self.ap(batch, concepts, clusters).masked_fill(is_binary[:, None], -torch.inf)
        return torch.cat([binary, other], 1), concepts, attention


def _fused(concepts: Tensor, question: Tensor, fusion: str) -> Tensor:
    return (concepts * question if fusion == "product" else concepts + question).tanh()


def _extracted_vector(batch: Batch) -> Tensor:
    words, _ = batch.padded(batch.questions.sequences("extracted"))
    vectors = batch.questions.vectors_of(words)
    known = vectors.any(2).sum(1, keepdim=True)
    return vectors.sum(1) / known.clamp(min=1)
