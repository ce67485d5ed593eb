"""How well each of GVQA's networks does its task, as in the paper's analysis."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from vqalab.data.text import words
from vqalab.devices.precision import autocast
from vqalab.models.classifier.grammar import role_of
from vqalab.models.classifier.stored import StoredQuestions
from vqalab.models.family import Inputs
from vqalab.models.gvqa.inference import load_network
from vqalab.models.gvqa.networks import QuestionClassifier, VisualConceptClassifier
from vqalab.models.gvqa.objectives import ClusterObjective, ConceptLabels, is_binary
from vqalab.store.artefact import Artefact
from vqalab.store.work_item import StageRun


def score_parts(
    run: StageRun,
    trained: Mapping[str, Artefact],
    inputs: Inputs,
    precision: str,
    answers: Artefact,
    clusters: Artefact,
) -> dict[str, Any]:
    """Score each network from 0 to 100, for a study with `parts: true`."""
    questions = StoredQuestions(inputs, run.device)
    with torch.inference_mode(), autocast(run.device, precision):
        says_binary = _question_logits(questions, trained["classifier"])[:, 0] > 0
        scores = {"Classifier": _percent(says_binary == is_binary(questions))}
        if "acp" in trained:
            scores |= _acp_scores(questions, trained["acp"], answers, clusters)
        if "vcc" in trained:
            scores["VCC F1"] = _vcc_f1(questions, trained["vcc"], clusters)
    return {"scores": {name: value for name, value in scores.items() if value is not None}}


def _question_logits(questions: StoredQuestions, trained: Artefact) -> np.ndarray:
    network = load_network(QuestionClassifier, trained, questions.device)
    logits = [network(questions.batch(rows, network.batch_fields)) for rows in questions.in_order()]
    return torch.cat(logits).float().cpu().numpy()


def _acp_scores(
    questions: StoredQuestions, trained: Artefact, answers: Artefact, clusters: Artefact
) -> dict[str, float | None]:
    """Return the ACP's accuracies on the questions whose answer is in a cluster."""
    objective = ClusterObjective(questions, answers, clusters)
    rows = objective.validation_rows
    ranking = np.argsort(-_question_logits(questions, trained)[rows], 1, kind="stable")
    ranks = (ranking == objective.targets[rows, None]).argmax(1)
    given = questions.table["answer"].take(rows).to_pylist()
    is_object = np.array(["object" in map(role_of, words(answer)[-1:]) for answer in given], bool)
    return {
        "ACP top-1": _percent(ranks == 0),
        "ACP attribute": _percent(ranks[~is_object] == 0),
        "ACP object": _percent(ranks[is_object] == 0),
        "ACP top-3": _percent(ranks < 3),
    }


def _vcc_f1(questions: StoredQuestions, trained: Artefact, clusters: Artefact) -> float | None:
    """Return the concepts' mean F1 over the labels that count, weighted by their positives."""
    network = load_network(VisualConceptClassifier, trained, questions.device)
    labels, totals = ConceptLabels.load(questions.inputs, clusters, questions.device), []
    for rows in questions.in_order():
        targets, mask = labels[rows]
        found = (network.probabilities(questions.batch(rows, network.batch_fields)) > 0.5) * mask
        totals.append(torch.stack([found * targets, found, targets]).sum(1).cpu().numpy())
    hits, predicted, positives = np.stack(totals, -1).astype(np.float64).sum(-1)
    f1 = 2 * hits / np.maximum(predicted + positives, 1)
    return 100 * float(np.average(f1, weights=positives)) if positives.any() else None


def _percent(is_right: np.ndarray) -> float | None:
    return 100 * float(is_right.mean()) if len(is_right) else None
