"""The stages that train GVQA's networks.

Each completes the network's `design`, which is its constructor's arguments, with the sizes that
depend on the data, and saves it. `rest` holds the arguments that are only passed on to `_fit`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import nn

from vqalab.data.answer_vocabulary import other_answers
from vqalab.data.question_types import BINARY
from vqalab.models.classifier.objectives import AnswerObjective
from vqalab.models.classifier.stored import StoredQuestions
from vqalab.models.family import Inputs
from vqalab.models.gvqa import networks, objectives
from vqalab.models.gvqa.objectives import is_binary
from vqalab.store.arrays import MappedRows
from vqalab.store.artefact import Artefact
from vqalab.store.work_item import StageRun
from vqalab.training.loop import fit
from vqalab.training.objective import Objective
from vqalab.training.settings import TrainSettings

Design = dict[str, Any]
Facts = dict[str, Any]


def train_classifier(run: StageRun, design: Design, train: Inputs, **rest: Any) -> Facts:
    """Train the question classifier, which tells yes/no questions from the others."""
    design = design | {"width": _vector_width(train), "classes": 1}
    objective = objectives.YesNoObjective
    return _fit(run, networks.QuestionClassifier, design, objective, train, **rest)


def train_acp(
    run: StageRun, design: Design, answers: Artefact, clusters: Artefact, train: Inputs, **rest: Any
) -> Facts:
    """Train the answer cluster predictor."""
    design = design | {"width": _vector_width(train), "classes": clusters.facts["clusters"]}
    objective = partial(objectives.ClusterObjective, answers=answers, clusters=clusters)
    return _fit(run, networks.QuestionClassifier, design, objective, train, **rest)


def train_vcc(
    run: StageRun,
    design: Design,
    clusters: Artefact,
    train: Inputs,
    sigmoid_start: str = "even",
    **rest: Any,
) -> Facts:
    """Train the visual concept classifier on the mined concepts."""

    def objective(questions: StoredQuestions) -> Objective:
        labels = objectives.ConceptLabels.load(questions.inputs, clusters, run.device)
        return objectives.ConceptObjective(questions, labels)

    def network(**sizes: Any) -> nn.Module:
        vcc = networks.VisualConceptClassifier(**sizes)
        if sigmoid_start == "prior":
            labels = objectives.ConceptLabels.load(train, clusters, "cpu")
            vcc.classify.bias.data.copy_(labels.prior_logits())
        return vcc

    return _fit(run, network, _vcc_design(design, train, clusters), objective, train, **rest)


def train_ap(
    run: StageRun, design: Design, answers: Artefact, clusters: Artefact, train: Inputs, **rest: Any
) -> Facts:
    """Train the answer predictor on the questions whose answer is neither yes nor no."""

    def objective(questions: StoredQuestions) -> Objective:
        return objectives.HeadObjective(questions, other_answers(answers), ~is_binary(questions))

    design = _ap_design(design, train, clusters)
    return _fit(run, networks.AnswerPredictor, design, objective, train, **rest)


def train_vv(run: StageRun, design: Design, train: Inputs, **rest: Any) -> Facts:
    """Train the visual verifier on the yes/no questions."""

    def objective(questions: StoredQuestions) -> Objective:
        return objectives.HeadObjective(questions, BINARY, is_binary(questions))

    (concepts,) = MappedRows([train["vcc"] / objectives.OUTPUTS]).row_shape
    design = design | {"width": _vector_width(train), "concepts": concepts}
    return _fit(run, networks.VisualVerifier, design, objective, train, **rest)


def train_joint(
    run: StageRun, design: Design, answers: Artefact, clusters: Artefact, train: Inputs, **rest: Any
) -> Facts:
    """Train the VCC, the AP and the VV together, by the answer loss alone."""
    vcc = _vcc_design(design["vcc"], train, clusters)
    design = {
        "vcc": vcc,
        "ap": _ap_design(design["ap"], train, clusters),
        "vv": design["vv"] | {"width": vcc["width"], "concepts": vcc["concepts"]},
    }
    objective = partial(objectives.JointObjective, answers=answers)
    return _fit(run, networks.Answerer, design, objective, train, **rest)


def _fit(
    run: StageRun,
    make_network: Callable[..., nn.Module],
    design: Design,
    make_objective: Callable[[StoredQuestions], Objective],
    train: Inputs,
    validation: Sequence[Inputs],
    settings: TrainSettings,
    debias: str = "none",
) -> Facts:
    parts = [StoredQuestions(inputs, run.device) for inputs in (train, *validation)]
    objective, *validators = map(make_objective, parts)
    run.output.save_json("design", design)
    build = partial(make_network, **design)
    if isinstance(objective, AnswerObjective):
        build = partial(objective.build_with_head, build, debias)
    return fit(run, settings, build, objective, validators)


def _vcc_design(design: Design, train: Inputs, clusters: Artefact) -> Design:
    channels = train["features"].grids.row_shape[1]
    concepts = len(clusters.array("of-concept"))
    return design | {"width": _vector_width(train), "channels": channels, "concepts": concepts}


def _ap_design(design: Design, train: Inputs, clusters: Artefact) -> Design:
    return design | {
        "width": _vector_width(train),
        "cluster_of_concept": clusters.array("of-concept").tolist(),
        "answers": len(clusters.array("of-answer")),
    }


def _vector_width(train: Inputs) -> int:
    return train["vectors"].facts["width"]
