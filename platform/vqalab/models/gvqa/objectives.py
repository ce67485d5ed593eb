"""What each of GVQA's networks is trained to do, and the score that chooses its best epoch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vqalab.data.answer_vocabulary import answer_numbers, other_answers
from vqalab.data.question_types import BINARY
from vqalab.data.tokens import Sequences
from vqalab.devices.transfer import to_device
from vqalab.models.classifier.objectives import AnswerObjective, QuestionObjective, Step
from vqalab.models.classifier.questions import Questions
from vqalab.models.classifier.stored import StoredQuestions
from vqalab.models.family import Inputs
from vqalab.models.losses import Output
from vqalab.store.arrays import MappedRows
from vqalab.store.artefact import Artefact
from vqalab.training.batching import batches

OUTPUTS = "outputs.npy"
"""The file in which a trained VCC or ACP saves its probabilities, for the heads to train on."""
_COUNTING_BATCH = 4096
_LABELS_MULTIPLE = 8  # Few widths of the padded labels make for few CUDA graphs.


def is_binary(questions: StoredQuestions) -> np.ndarray:
    """Whether each question's true answer is yes or no."""
    return answer_numbers(questions.table["answer"].to_pylist(), BINARY) >= 0


class YesNoObjective(QuestionObjective):
    """Trains the question classifier to tell yes/no questions from the others."""

    def __init__(self, questions: StoredQuestions) -> None:
        self.targets = is_binary(questions)
        all_rows = np.ones_like(self.targets)
        super().__init__(questions, all_rows, all_rows)

    def labels(self, network: nn.Module, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"is_binary": self.targets[rows]}

    def loss(self, network: nn.Module, step: Step) -> Tensor:
        logits, targets = network(step.inputs)[:, 0], step.labels["is_binary"].float()
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")

    def score(self, network: nn.Module, step: Step) -> Tensor:
        return (network(step.inputs)[:, 0] > 0) == step.labels["is_binary"]


class ClusterObjective(QuestionObjective):
    """Trains the ACP to predict the answer's cluster, for the answers that are in one."""

    def __init__(self, questions: StoredQuestions, answers: Artefact, clusters: Artefact) -> None:
        indices = answer_numbers(questions.table["answer"].to_pylist(), other_answers(answers))
        self.targets = clusters.array("of-answer")[indices]
        super().__init__(questions, indices >= 0, indices >= 0)

    def labels(self, network: nn.Module, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"cluster": self.targets[rows]}

    def loss(self, network: nn.Module, step: Step) -> Tensor:
        logits = network(step.inputs)
        return functional.cross_entropy(logits, step.labels["cluster"], reduction="none")

    def score(self, network: nn.Module, step: Step) -> Tensor:
        return network(step.inputs).argmax(1) == step.labels["cluster"]


class ConceptLabels:
    """The VCC's labels for one part.

    The concepts mined from a question and its answer are positive. The negatives are the concepts
    that the answer denies, and the others in each positive's pool. No other concept counts.
    """

    def __init__(
        self, positives: Sequences, denied: Sequences | None, pools: np.ndarray, device: str
    ) -> None:
        self.positives, self.denied, self.device = positives, denied, device
        self.pool_of_concept, self.pool_count = to_device(pools, device), int(pools.max()) + 1
        self.has_positive = self.has_label = positives.ends > positives.starts
        if denied is not None:
            self.has_label = self.has_positive | (denied.ends > denied.starts)

    @classmethod
    def load(cls, inputs: Inputs, clusters: Artefact, device: str) -> "ConceptLabels":
        positives = Sequences.load(inputs["positives"], "positives")
        denied = Sequences.load(inputs["negatives"], "negatives") if "negatives" in inputs else None
        return cls(positives, denied, clusters.array("pool-of-concept"), device)

    def __getitem__(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the targets [questions, concepts], and a mask of those that count."""
        indices = self.indices(rows).items()
        return self.expand(**{name: to_device(values, self.device) for name, values in indices})

    def indices(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the arguments of `expand` for these rows: their concepts' numbers, padded."""
        fill, lists = len(self.pool_of_concept), {"positives": self.positives}
        if self.denied is not None:
            lists["denied"] = self.denied
        return {name: item.padded(rows, fill, _LABELS_MULTIPLE)[0] for name, item in lists.items()}

    def expand(self, positives: Tensor, denied: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the targets and the mask, as indexing does."""
        targets = self._multi_hot(positives)
        in_pool = targets.new_zeros(len(targets), self.pool_count)
        in_pool.index_add_(1, self.pool_of_concept, targets)
        mask = in_pool.index_select(1, self.pool_of_concept)
        if denied is not None:
            mask += self._multi_hot(denied)
        return targets, mask.clamp_(max=1)

    def prior_logits(self) -> Tensor:
        """Return the log-odds of each concept, among the labels that count."""
        positive = total = torch.zeros_like(self.pool_of_concept, dtype=torch.float64)
        for rows in batches(np.flatnonzero(self.has_label), _COUNTING_BATCH):
            targets, mask = self[rows]
            positive, total = positive + targets.sum(0), total + mask.sum(0)
        return ((positive + 0.5) / (total + 1)).logit()

    def _multi_hot(self, indices: Tensor) -> Tensor:
        concepts = len(self.pool_of_concept)
        # Padding marks one extra column, which is then cut off.
        marks = torch.zeros(len(indices), concepts + 1, device=self.device)
        return marks.scatter_(1, indices, 1.0)[:, :concepts]


class ConceptObjective(QuestionObjective):
    """Trains the VCC to recognise each concept, by a binary loss over the labels that count."""

    def __init__(self, questions: Questions, labels: ConceptLabels) -> None:
        self._concepts = labels
        super().__init__(questions, labels.has_label, labels.has_positive)

    def labels(self, network: nn.Module, rows: np.ndarray) -> dict[str, np.ndarray]:
        return self._concepts.indices(rows)

    def loss(self, network: nn.Module, step: Step) -> Tensor:
        targets, mask = self._concepts.expand(**step.labels)
        logits, _ = network(step.inputs)
        loss = functional.binary_cross_entropy_with_logits(logits, targets, mask, reduction="none")
        return loss.sum(1)

    def score(self, network: nn.Module, step: Step) -> Tensor:
        """Return an F1 of probabilities, which ranks epochs even before any concept passes 0.5."""
        targets, mask = self._concepts.expand(**step.labels)
        found = network(step.inputs)[0].float().sigmoid() * mask
        return 2 * (found * targets).sum(1) / (found.sum(1) + targets.sum(1))


class HeadObjective(AnswerObjective):
    """Trains the AP or the VV on the answers, from the saved outputs of the frozen networks."""

    def __init__(
        self, questions: StoredQuestions, answers: Sequence[str], among: np.ndarray | None = None
    ) -> None:
        super().__init__(questions, answers, among=among)
        inputs = questions.inputs
        frozen = [name for name in ("vcc", "acp") if name in inputs]
        self._saved = {name: MappedRows([inputs[name] / OUTPUTS]) for name in frozen}

    def fields(self, network: nn.Module) -> set[str]:
        fields = super().fields(network)
        return fields if self.debias == "none" else fields | {"full"}

    def labels(self, network: nn.Module, rows: np.ndarray) -> dict[str, np.ndarray]:
        saved = {name: outputs[rows] for name, outputs in self._saved.items()}
        return super().labels(network, rows) | saved

    def saved_outputs(self, step: Step) -> list[Tensor]:
        """Return the probabilities of the VCC and then of the ACP, where the stage has them."""
        return [step.labels[name].float() for name in self._saved]

    def run(self, network: nn.Module, step: Step) -> tuple[Tensor, Tensor]:
        """Return the logits over the answers, and the concepts' probabilities behind them."""
        concepts, *clusters = self.saved_outputs(step)
        return network(step.inputs, concepts, *clusters), concepts

    def logits(self, network: nn.Module, step: Step) -> Tensor:
        return self.run(network, step)[0]

    def output(self, network: nn.Module, step: Step) -> Output:
        # GVQA's heads hardly read the question, so a debiasing head gets its mean word vector.
        lengths = step.inputs.texts["full"].lengths.clamp(min=1)
        question = step.inputs.word_vectors("full").sum(1) / lengths[:, None]
        logits, concepts = self.run(network, step)
        return Output(logits, question, torch.cat([question, concepts], 1))


class JointObjective(HeadObjective):
    """Trains the VCC and both heads together. Each question goes to the head of its true class."""

    def __init__(self, questions: StoredQuestions, answers: Artefact) -> None:
        super().__init__(questions, answers.json("answers"))
        self.is_binary = is_binary(questions)

    def labels(self, network: nn.Module, rows: np.ndarray) -> dict[str, np.ndarray]:
        return super().labels(network, rows) | {"is_binary": self.is_binary[rows]}

    def run(self, network: nn.Module, step: Step) -> tuple[Tensor, Tensor]:
        return network(step.inputs, step.labels["is_binary"], *self.saved_outputs(step))[:2]
