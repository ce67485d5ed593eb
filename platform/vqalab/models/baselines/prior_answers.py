"""The prior's answers, saved or served."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from vqalab.models.classifier.inference import Details, save_predictions
from vqalab.models.classifier.predictor import ClassifierPredictor
from vqalab.models.classifier.questions import Batch, Questions
from vqalab.models.family import Inputs
from vqalab.models.predictor import Predictor, SharedModels
from vqalab.store.artefact import Artefact
from vqalab.store.work_item import StageRun


def predict_prior(run: StageRun, counted: Artefact, inputs: Inputs) -> None:
    questions = Questions(inputs, run.device)
    save_predictions(run, questions, counted.json("answers"), "float32", _lookup(counted))


def load(host: SharedModels, counted: Artefact) -> Predictor:
    answers = counted.json("answers")
    return ClassifierPredictor(host, None, answers, "float32", _lookup(counted), lambda _: None)


def _lookup(counted: Artefact) -> Callable[[Batch], tuple[Tensor, Details]]:
    logits = counted.array("logits")
    row_of = {name: row for row, name in enumerate(counted.json("types"))}

    def look(batch: Batch) -> tuple[Tensor, Details]:
        rows = np.array([row_of.get(batch.questions.tokens.type_of(row), -1) for row in batch.rows])
        return batch.questions.tensor(logits[rows]), {}

    return look
