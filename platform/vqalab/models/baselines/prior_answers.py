"""The prior's answers, saved or served. They need torch, which planning must not import."""

import numpy as np
from torch import Tensor

from vqalab.models.classifier.inference import Columns, PredictRows, save_predictions
from vqalab.models.classifier.predictor import ClassifierPredictor
from vqalab.models.classifier.questions import Questions
from vqalab.models.classifier.stored import StoredQuestions
from vqalab.models.family import Inputs
from vqalab.models.predictor import Predictor, SharedModels
from vqalab.store.artefact import Artefact
from vqalab.store.work_item import StageRun


def predict_prior(run: StageRun, counted: Artefact, inputs: Inputs) -> None:
    """Save the prior's predictions for one part. `counted` is the output of `count_answers`."""
    questions = StoredQuestions(inputs, run.device)
    save_predictions(run, questions, counted.json("answers"), "float32", _lookup_by_type(counted))


def load(models: SharedModels, counted: Artefact) -> Predictor:
    """Return the predictor of an exported prior."""
    return ClassifierPredictor(models, _lookup_by_type(counted), counted.json("answers"), "float32")


def _lookup_by_type(counted: Artefact) -> PredictRows:
    logits = counted.array("logits")
    index_of = {name: index for index, name in enumerate(counted.json("types"))}

    def predict(questions: Questions, rows: np.ndarray) -> tuple[Tensor, Columns]:
        types = [index_of.get(questions.tokens.type_of(row), -1) for row in rows]
        return questions.tensor(logits[types]), {}

    return predict
