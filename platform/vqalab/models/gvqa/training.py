"""The stages that train GVQA's parts. Each records the full design of its network."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import nn

from vqalab.data.answer_vocabulary import other_answers
from vqalab.models.classifier.objectives import AnswerObjective
from vqalab.models.classifier.questions import Questions
from vqalab.models.family import Inputs
from vqalab.models.gvqa import networks, objectives
from vqalab.store.artefact import Artefact
from vqalab.store.work_item import StageRun
from vqalab.training.loop import Objective, fit
from vqalab.training.settings import TrainSettings

Design = dict[str, Any]
Facts = dict[str, Any]


def train_classifier(run: StageRun, design: Design, train: Inputs, **fitting: Any) -> Facts:
    design = design | {"width": _width(train), "classes": 1}
    return _fit(
        run, networks.QuestionClassifier, design, objectives.RouteObjective, train, **fitting
    )


def train_acp(
    run: StageRun,
    design: Design,
    answers: Artefact,
    clusters: Artefact,
    train: Inputs,
    **fitting: Any,
) -> Facts:
    design = design | {"width": _width(train), "classes": clusters.facts["clusters"]}
    others, cluster_of = other_answers(answers), clusters.array("of-answer")

    def objective(questions: Questions) -> Objective:
        return objectives.ClusterObjective(questions, others, cluster_of)

    return _fit(run, networks.QuestionClassifier, design, objective, train, **fitting)


def train_vcc(
    run: StageRun,
    design: Design,
    clusters: Artefact,
    train: Inputs,
    sigmoid_start: str = "even",
    **fitting: Any,
) -> Facts:
    def objective(questions: Questions) -> objectives.ConceptObjective:
        return objectives.ConceptObjective(questions, clusters.array("pool-of-concept"))

    def network(**sizes: Any) -> nn.Module:
        vcc = networks.VisualConceptClassifier(**sizes)
        if sigmoid_start == "prior":
            vcc.classify.bias.data.copy_(objective(Questions(train, "cpu")).prior_logits())
        return vcc

    return _fit(run, network, _vcc_design(design, train, clusters), objective, train, **fitting)


def train_ap(
    run: StageRun,
    design: Design,
    answers: Artefact,
    clusters: Artefact,
    train: Inputs,
    **fitting: Any,
) -> Facts:
    def objective(questions: Questions) -> Objective:
        return objectives.PredictorObjective(questions, other_answers(answers))

    design = _ap_design(design, train, clusters)
    return _fit(run, networks.AnswerPredictor, design, objective, train, **fitting)


def train_vv(run: StageRun, design: Design, train: Inputs, **fitting: Any) -> Facts:
    (concepts,) = Questions(train, "cpu").outputs("vcc").row_shape
    design = design | {"width": _width(train), "concepts": concepts}
    return _fit(
        run, networks.VisualVerifier, design, objectives.VerifierObjective, train, **fitting
    )


def train_joint(
    run: StageRun,
    design: Design,
    answers: Artefact,
    clusters: Artefact,
    train: Inputs,
    **fitting: Any,
) -> Facts:
    def objective(questions: Questions) -> Objective:
        return objectives.JointObjective(questions, answers.json("answers"))

    vcc = _vcc_design(design["vcc"], train, clusters)
    design = {
        "vcc": vcc,
        "ap": _ap_design(design["ap"], train, clusters),
        "vv": design["vv"] | {"width": vcc["width"], "concepts": vcc["concepts"]},
    }
    return _fit(run, networks.Answerer, design, objective, train, **fitting)


def _fit(
    run: StageRun,
    network: Callable[..., nn.Module],
    design: Design,
    objective: Callable[[Questions], Objective],
    train: Inputs,
    validation: Sequence[Inputs],
    settings: TrainSettings,
    debias: str = "none",
) -> Facts:
    first, *others = (objective(Questions(inputs, run.device)) for inputs in (train, *validation))
    run.output.save_json("design", design)
    build: Callable[[], nn.Module] = partial(network, **design)
    if isinstance(first, AnswerObjective):
        build = first.debiased(build, debias)
    return fit(run, settings, build, first, others)


def _vcc_design(design: Design, train: Inputs, clusters: Artefact) -> Design:
    channels = Questions(train, "cpu").region_shape[1]
    concepts = len(clusters.array("of-concept"))
    return design | {"width": _width(train), "channels": channels, "concepts": concepts}


def _ap_design(design: Design, train: Inputs, clusters: Artefact) -> Design:
    return design | {
        "width": _width(train),
        "cluster_of_concept": clusters.array("of-concept").tolist(),
        "answers": len(clusters.array("of-answer")),
    }


def _width(train: Inputs) -> int:
    return train["vectors"].facts["width"]
