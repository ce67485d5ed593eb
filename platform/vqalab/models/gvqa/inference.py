"""The stages that run trained GVQA parts."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from vqalab.data.question_types import OTHER, YES_NO
from vqalab.devices.precision import autocast
from vqalab.models.classifier.inference import (
    Details,
    lists,
    load_weights,
    named_lists,
    save_predictions,
)
from vqalab.models.classifier.questions import OUTPUTS, Batch, Questions
from vqalab.models.family import Inputs
from vqalab.models.gvqa.networks import Answerer, QuestionClassifier, VisualConceptClassifier
from vqalab.store.arrays import ArrayWriter
from vqalab.store.artefact import Artefact
from vqalab.store.work_item import StageRun

_TOP_CONCEPTS = 5
_ANSWERER_PARTS = ("vcc", "ap", "vv")


def save_outputs(run: StageRun, trained: Artefact, inputs: Inputs, precision: str) -> None:
    kind = VisualConceptClassifier if "features" in inputs else QuestionClassifier
    network = restored(kind, trained, run.device)
    questions = Questions(inputs, run.device)
    writer = ArrayWriter(run.output / OUTPUTS, len(questions))
    with torch.inference_mode(), autocast(run.device, precision):
        for batch in questions.in_order():
            writer.append(network.probabilities(batch).half().cpu().numpy())


def predict_gvqa(
    run: StageRun,
    trained: Mapping[str, Artefact],
    inputs: Inputs,
    precision: str,
    answers: Artefact,
    concepts: Artefact,
) -> None:
    predict = whole_model(trained, concepts, run.device, extracts="extracted" in inputs)
    questions = Questions(inputs, run.device)
    save_predictions(run, questions, answers.json("answers"), precision, predict)


def whole_model(
    trained: Mapping[str, Artefact],
    concepts: Artefact,
    device: str,
    *,
    extracts: bool,
    prepare: Callable[[nn.Module], None] = lambda _: None,
) -> Callable[[Batch], tuple[Tensor, Details]]:
    """Routes by the predicted class, and keeps what every part concluded on the way."""
    router = restored(QuestionClassifier, trained["classifier"], device)
    acp = restored(QuestionClassifier, trained["acp"], device) if "acp" in trained else None
    answerer = _answerer(trained, device)
    prepare(nn.ModuleList(filter(None, [router, acp, answerer])))
    names = pa.array(concepts.json("concepts"))

    def predict(batch: Batch) -> tuple[Tensor, Details]:
        binary_probability = router.probabilities(batch)[:, 0]
        is_binary = binary_probability > 0.5
        clusters = acp.probabilities(batch) if acp else None
        logits, seen, attention = answerer(batch, is_binary, clusters)
        routes = is_binary.cpu().numpy()
        details = {
            "route": np.where(routes, YES_NO, OTHER),
            "yes_no_probability": binary_probability.cpu().numpy(),
            "attention": lists(attention.half().cpu().numpy()),
        }
        # Without the VCC's own loss its outputs are anonymous features, not concepts.
        if "joint" not in trained:
            scores, numbers = seen.topk(min(_TOP_CONCEPTS, len(names)))
            details["concepts"] = named_lists(names, numbers.cpu().numpy())
            details["concept_probabilities"] = lists(scores.cpu().numpy())
        if clusters is not None:
            probability, cluster = (values.cpu().numpy() for values in clusters.max(1))
            details["cluster"] = pa.array(cluster, mask=routes)
            details["cluster_probability"] = pa.array(probability, mask=routes)
        if extracts:
            details["extracted_concept"] = pa.array(_extracted(batch), pa.string(), mask=~routes)
        return logits, details

    return predict


def restored(kind: type[nn.Module], trained: Artefact, device: str) -> Any:
    return load_weights(kind(**trained.json("design")), trained, device)


def _answerer(trained: Mapping[str, Artefact], device: str) -> Answerer:
    if "joint" in trained:
        return restored(Answerer, trained["joint"], device)
    answerer = Answerer(**{name: trained[name].json("design") for name in _ANSWERER_PARTS})
    for name in _ANSWERER_PARTS:
        load_weights(answerer.get_submodule(name), trained[name], device)
    return answerer.eval()


def _extracted(batch: Batch) -> list[str]:
    words, extracted = batch.questions.tokens.words, batch.questions.sequences("extracted")
    return [" ".join(words[number] for number in extracted[row]) for row in batch.rows]
