"""What each part of GVQA is trained to do, and how its best epoch is told."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vqalab.data.answer_vocabulary import answer_numbers
from vqalab.data.question_types import BINARY
from vqalab.data.tokens import Sequences
from vqalab.models.classifier.objectives import AnswerObjective
from vqalab.models.classifier.questions import Batch, QuestionObjective, Questions
from vqalab.models.losses import Output
from vqalab.training.batching import batches
from vqalab.training.dropout import Noise

_COUNTING_BATCH = 4096


def is_binary(questions: Questions) -> np.ndarray:
    """The true class of each question."""
    return answer_numbers(questions.table["answer"].to_pylist(), BINARY) >= 0


class RouteObjective(QuestionObjective):
    def __init__(self, questions: Questions) -> None:
        self.targets = is_binary(questions)
        every = np.ones_like(self.targets)
        super().__init__(questions, every, every)

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        logits, targets = network(batch)[:, 0], batch.take(self.targets).float()
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")

    def score(self, network: nn.Module, batch: Batch) -> Tensor:
        return (network(batch)[:, 0] > 0) == batch.take(self.targets)


class ClusterObjective(QuestionObjective):
    def __init__(self, questions: Questions, others: Sequence[str], cluster_of: np.ndarray) -> None:
        answers = answer_numbers(questions.table["answer"].to_pylist(), others)
        self.targets = cluster_of[answers]
        super().__init__(questions, answers >= 0, answers >= 0)

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        return functional.cross_entropy(network(batch), batch.take(self.targets), reduction="none")

    def score(self, network: nn.Module, batch: Batch) -> Tensor:
        return network(batch).argmax(1) == batch.take(self.targets)


class ConceptObjective(QuestionObjective):
    """Mined concepts are positive; denied ones and the rest of the positives' pools negative."""

    def __init__(self, questions: Questions, pool_of_concept: np.ndarray) -> None:
        self.positives = questions.sequences("positives")
        self.denied = questions.sequences("negatives") if "negatives" in questions.inputs else None
        self.pool_of_concept = questions.tensor(pool_of_concept)
        self.pools = int(pool_of_concept.max()) + 1
        has_positives = self.positives.ends > self.positives.starts
        has_denied = self.denied is not None and self.denied.ends > self.denied.starts
        super().__init__(questions, has_positives | has_denied, has_positives)

    def labels(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Targets [questions, concepts], and which of them count."""
        targets = self._marked(batch, self.positives)
        in_pool = targets.new_zeros(len(targets), self.pools)
        in_pool.index_add_(1, self.pool_of_concept, targets)
        counted = in_pool.index_select(1, self.pool_of_concept)
        if self.denied is not None:
            counted += self._marked(batch, self.denied)
        return targets, counted.clamp_(max=1)

    def prior_logits(self) -> Tensor:
        """The log-odds of each concept, among the labels that count."""
        positive = counted = torch.zeros_like(self.pool_of_concept, dtype=torch.float64)
        for rows in batches(self.training_rows, _COUNTING_BATCH):
            targets, counts = self.labels(self.batch(rows, Noise()))
            positive, counted = positive + targets.sum(0), counted + counts.sum(0)
        return ((positive + 0.5) / (counted + 1)).logit()

    def _marked(self, batch: Batch, sequences: Sequences) -> Tensor:
        concepts = len(self.pool_of_concept)
        numbers, _ = batch.padded(sequences, fill=concepts)
        marks = torch.zeros(len(numbers), concepts + 1, device=numbers.device)
        return marks.scatter_(1, numbers, 1.0)[:, :concepts]

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        targets, counted = self.labels(batch)
        logits, _ = network(batch)
        losses = functional.binary_cross_entropy_with_logits(
            logits, targets, weight=counted, reduction="none"
        )
        return losses.sum(1)

    def score(self, network: nn.Module, batch: Batch) -> Tensor:
        """F1 with probabilities for counts, which ranks epochs before any concept passes 0.5."""
        targets, counted = self.labels(batch)
        found = network(batch)[0].float().sigmoid() * counted
        return 2 * (found * targets).sum(1) / (found.sum(1) + targets.sum(1))


class _Answering(AnswerObjective):
    def output(self, network: nn.Module, batch: Batch) -> Output:
        """GVQA's heads hardly see the question, so a debiasing head gets its mean word vector."""
        question = (
            batch.word_vectors("full").sum(1)
            / batch.questions.tensor(batch.lengths.numpy())[:, None]
        )
        logits, concepts = self.with_concepts(network, batch)
        return Output(logits, question, torch.cat([question, concepts], 1))

    def with_concepts(self, network: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.logits(network, batch), batch.outputs("vcc")


class PredictorObjective(_Answering):
    def __init__(self, questions: Questions, others: Sequence[str]) -> None:
        super().__init__(questions, others, among=~is_binary(questions))

    def logits(self, network: nn.Module, batch: Batch) -> Tensor:
        return network(batch, batch.outputs("vcc"), _clusters(batch))


class VerifierObjective(_Answering):
    def __init__(self, questions: Questions) -> None:
        super().__init__(questions, BINARY, among=is_binary(questions))

    def logits(self, network: nn.Module, batch: Batch) -> Tensor:
        return network(batch, batch.outputs("vcc"))


class JointObjective(_Answering):
    """Each question goes through the branch of its true class."""

    def __init__(self, questions: Questions, answers: Sequence[str]) -> None:
        super().__init__(questions, answers)
        self.is_binary = is_binary(questions)

    def logits(self, network: nn.Module, batch: Batch) -> Tensor:
        return self.with_concepts(network, batch)[0]

    def with_concepts(self, network: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        return network(batch, batch.take(self.is_binary), _clusters(batch))[:2]


def _clusters(batch: Batch) -> Tensor | None:
    return batch.outputs("acp") if "acp" in batch.questions.inputs else None
