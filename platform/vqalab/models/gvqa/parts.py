"""How well each of GVQA's parts does its own job, as in the paper's analysis."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from vqalab.data.answer_vocabulary import other_answers
from vqalab.data.text import words
from vqalab.devices.precision import autocast
from vqalab.models.classifier.grammar import role_of
from vqalab.models.classifier.questions import Questions
from vqalab.models.family import Inputs
from vqalab.models.gvqa.inference import restored
from vqalab.models.gvqa.networks import QuestionClassifier, VisualConceptClassifier
from vqalab.models.gvqa.objectives import ClusterObjective, ConceptObjective, RouteObjective
from vqalab.store.artefact import Artefact
from vqalab.store.work_item import StageRun

_Scores = Iterator[tuple[str, float | None]]


def score_parts(
    run: StageRun,
    trained: Mapping[str, Artefact],
    inputs: Inputs,
    precision: str,
    answers: Artefact,
    clusters: Artefact,
) -> dict[str, Any]:
    questions = Questions(inputs, run.device)
    with torch.inference_mode(), autocast(run.device, precision):
        scores = dict(_classifier(questions, trained["classifier"]))
        if "acp" in trained:
            scores |= _acp(questions, trained["acp"], answers, clusters)
        if "vcc" in trained:
            scores |= _vcc(questions, trained["vcc"], clusters)
    return {"scores": {name: value for name, value in scores.items() if value is not None}}


def _classifier(questions: Questions, trained: Artefact) -> _Scores:
    network, task = (
        restored(QuestionClassifier, trained, questions.device),
        RouteObjective(questions),
    )
    yield "Classifier", _percent(_joined(task.score(network, own) for own in questions.in_order()))


def _acp(questions: Questions, trained: Artefact, answers: Artefact, clusters: Artefact) -> _Scores:
    """Of the questions whose answer is in a cluster."""
    network = restored(QuestionClassifier, trained, questions.device)
    others = other_answers(answers)
    task = ClusterObjective(questions, others, clusters.array("of-answer"))
    logits = _joined(network(batch).float() for batch in questions.in_order())
    rows = task.validation_rows
    ranks = (np.argsort(-logits[rows], 1, kind="stable") == task.targets[rows, None]).argmax(1)
    given = questions.table["answer"].take(rows).to_pylist()
    is_object = np.array(["object" in map(role_of, words(answer)[-1:]) for answer in given], bool)
    yield "ACP top-1", _percent(ranks == 0)
    yield "ACP attribute", _percent(ranks[~is_object] == 0)
    yield "ACP object", _percent(ranks[is_object] == 0)
    yield "ACP top-3", _percent(ranks < 3)


def _vcc(questions: Questions, trained: Artefact, clusters: Artefact) -> _Scores:
    """Each concept's F1 over the labels that count, weighted by its positives."""
    network = restored(VisualConceptClassifier, trained, questions.device)
    task, totals = ConceptObjective(questions, clusters.array("pool-of-concept")), []
    for batch in questions.in_order():
        targets, counted = task.labels(batch)
        found = (network.probabilities(batch) > 0.5) * counted
        totals.append(torch.stack([found * targets, found, targets]).sum(1).cpu().numpy())
    hits, said, positives = np.stack(totals, -1).astype(np.float64).sum(-1)
    f1 = 2 * hits / np.maximum(said + positives, 1)
    yield "VCC F1", 100 * float(np.average(f1, weights=positives)) if positives.any() else None


def _joined(pieces: Iterable[torch.Tensor]) -> np.ndarray:
    return torch.cat(list(pieces)).cpu().numpy()


def _percent(is_right: np.ndarray) -> float | None:
    return 100 * float(is_right.mean()) if len(is_right) else None
