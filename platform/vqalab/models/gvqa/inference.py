"""The stages that run GVQA's trained networks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from vqalab.data.question_types import OTHER, YES_NO
from vqalab.devices.precision import autocast
from vqalab.models.classifier.inference import (
    Columns,
    kept_between_pieces,
    list_column,
    load_weights,
    name_list_column,
    save_predictions,
    within_memory,
)
from vqalab.models.classifier.questions import Questions
from vqalab.models.classifier.stored import StoredQuestions
from vqalab.models.family import Inputs
from vqalab.models.gvqa.networks import Answerer, QuestionClassifier, VisualConceptClassifier
from vqalab.models.gvqa.objectives import OUTPUTS
from vqalab.store.arrays import ArrayWriter
from vqalab.store.artefact import Artefact
from vqalab.store.row_pieces import ALL_ROWS, RowRange
from vqalab.store.work_item import StageRun

_TOP_CONCEPTS = 5
_ANSWERER_NETWORKS = ("vcc", "ap", "vv")


def save_outputs(
    run: StageRun, trained: Artefact, inputs: Inputs, precision: str, piece: RowRange = ALL_ROWS
) -> None:
    """Save the probabilities that the trained VCC or ACP gives for every question of a part."""
    network_class = VisualConceptClassifier if "features" in inputs else QuestionClassifier

    def load() -> tuple[Any, StoredQuestions]:
        return load_network(network_class, trained, run.device), StoredQuestions(inputs, run.device)

    network, questions = kept_between_pieces(piece, [trained], (inputs, run.device), load)
    batches = questions.in_order(piece=piece)
    writer = ArrayWriter(run.output / OUTPUTS, sum(map(len, batches)))

    def compute(rows: np.ndarray) -> np.ndarray:
        batch = questions.batch(rows, network.batch_fields)
        return network.probabilities(batch).half().cpu().numpy()

    with torch.inference_mode(), autocast(run.device, precision):
        for probabilities in within_memory(run.options, compute, batches):
            writer.append(probabilities)


def predict_gvqa(
    run: StageRun,
    trained: Mapping[str, Artefact],
    inputs: Inputs,
    precision: str,
    answers: Artefact,
    concepts: Artefact,
    piece: RowRange = ALL_ROWS,
) -> None:
    """Save the whole model's predictions for one part."""

    def load() -> tuple[TrainedGvqa, StoredQuestions]:
        model = TrainedGvqa(trained, concepts, run.device, extracts="extracted" in inputs)
        return model, StoredQuestions(inputs, run.device)

    others = inputs, concepts, run.device
    model, questions = kept_between_pieces(piece, trained.values(), others, load)
    save_predictions(run, questions, answers.json("answers"), precision, model.predict, piece=piece)


class TrainedGvqa:
    """All of GVQA's networks. The question classifier decides which head answers a question."""

    def __init__(
        self, trained: Mapping[str, Artefact], concepts: Artefact, device: str, extracts: bool
    ) -> None:
        self.classifier = load_network(QuestionClassifier, trained["classifier"], device)
        self.acp = None
        if "acp" in trained:
            self.acp = load_network(QuestionClassifier, trained["acp"], device)
        self.answerer = _load_answerer(trained, device)
        self.networks = nn.ModuleList(filter(None, [self.classifier, self.acp, self.answerer]))
        self.concept_names = pa.array(concepts.json("concepts"))
        # Without a loss on the concepts, the VCC's outputs are anonymous features.
        self.names_concepts = "joint" not in trained
        self.extracts = extracts

    def predict(self, questions: Questions, rows: np.ndarray) -> tuple[Tensor, Columns]:
        """Return the logits for `rows`, and columns of what each network concluded on the way."""
        batch = questions.batch(rows, self.classifier.batch_fields | self.answerer.batch_fields)
        binary_probability = self.classifier.probabilities(batch)[:, 0]
        is_binary = binary_probability > 0.5
        clusters = self.acp.probabilities(batch) if self.acp else None
        logits, concepts, attention = self.answerer(batch, is_binary, clusters)
        is_yes_no = is_binary.cpu().numpy()
        details = {
            "route": np.where(is_yes_no, YES_NO, OTHER),
            "yes_no_probability": binary_probability.cpu().numpy(),
            "attention": list_column(attention.half().cpu().numpy()),
        }
        if self.names_concepts:
            scores, indices = concepts.topk(min(_TOP_CONCEPTS, len(self.concept_names)))
            details["concepts"] = name_list_column(self.concept_names, indices.cpu().numpy())
            details["concept_probabilities"] = list_column(scores.cpu().numpy())
        if clusters is not None:
            probability, cluster = (values.cpu().numpy() for values in clusters.max(1))
            details["cluster"] = pa.array(cluster, mask=is_yes_no)
            details["cluster_probability"] = pa.array(probability, mask=is_yes_no)
        if self.extracts:
            words = questions.tokens.words
            phrases = [" ".join(words[i] for i in questions.extracted[row]) for row in rows]
            details["extracted_concept"] = pa.array(phrases, pa.string(), mask=~is_yes_no)
        return logits, details


def load_network(network_class: type[nn.Module], trained: Artefact, device: str) -> Any:
    """Rebuild a network from the design that its training stage saved, and load its weights."""
    return load_weights(network_class(**trained.json("design")), trained, device)


def _load_answerer(trained: Mapping[str, Artefact], device: str) -> Answerer:
    if "joint" in trained:
        return load_network(Answerer, trained["joint"], device)
    answerer = Answerer(**{name: trained[name].json("design") for name in _ANSWERER_NETWORKS})
    for name in _ANSWERER_NETWORKS:
        load_weights(answerer.get_submodule(name), trained[name], device)
    return answerer.eval()
