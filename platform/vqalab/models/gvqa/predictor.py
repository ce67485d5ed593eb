"""Serving an exported GVQA model."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from vqalab.data.answer_vocabulary import other_answers
from vqalab.devices.precision import prepare_for_inference
from vqalab.models.classifier.inference import Columns
from vqalab.models.classifier.predictor import ClassifierPredictor
from vqalab.models.classifier.questions import Questions
from vqalab.models.ensemble.distribution import ALTERNATIVES
from vqalab.models.gvqa.inference import TrainedGvqa
from vqalab.models.predictor import Predictor, SharedModels
from vqalab.store.artefact import Artefact


def load(
    models: SharedModels,
    trained: Mapping[str, Artefact],
    precision: str,
    answers: Artefact,
    concepts: Artefact,
    clusters: Artefact,
    extracts: bool,
    **sources: Any,
) -> Predictor:
    """Return a predictor whose rows also list a few answers of the predicted cluster.

    `extracts` is whether rules extract the concept that a question asks about, and `sources` are
    the `features`, `vectors` and `train_words` of a `ClassifierPredictor`.
    """
    model = TrainedGvqa(trained, concepts, models.device, extracts)
    prepare_for_inference(model.networks, precision)
    examples = defaultdict(list)
    cluster_of_answer = clusters.array("of-answer").tolist()
    for answer, cluster in zip(other_answers(answers), cluster_of_answer, strict=True):
        examples[cluster].append(answer)

    def predict(questions: Questions, rows: np.ndarray) -> tuple[Tensor, Columns]:
        logits, details = model.predict(questions, rows)
        if "cluster" in details:
            chosen = details["cluster"].to_pylist()
            details["cluster_answers"] = [examples[cluster][:ALTERNATIVES] for cluster in chosen]
        return logits, details

    return ClassifierPredictor(models, predict, answers.json("answers"), precision, **sources)
