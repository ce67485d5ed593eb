"""Serving a user's own family, whose code has been imported from its bundle."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from vqalab.errors import InputError
from vqalab.models.classifier.predictor import network_predictor
from vqalab.models.classifier_family import ClassifierFamily, Shape
from vqalab.models.ensemble.distribution import AnswerDistribution
from vqalab.models.family import Family
from vqalab.models.predictor import (
    ImageEncoder,
    ImageQuestion,
    Predictor,
    Query,
    SharedModels,
)
from vqalab.store.artefact import Artefact

_PIXELS = ImageEncoder(np.asarray, list, batch_size=1)
_TYPES = {"answer": str, "choice": str, "explanation": str, "confidence": float}


def load_classifier(
    models: SharedModels, family: ClassifierFamily, trained: Artefact, **arguments: Any
) -> Predictor:
    """Return the predictor of a user's `ClassifierFamily`."""
    network = family.network(Shape(**trained.facts["shape"]))
    return network_predictor(models, network, trained, **arguments)


class AnswererPredictor(Predictor):
    """Answers with the function that a user's `Family.answerer` returns."""

    encoders = (_PIXELS,)

    def __init__(
        self, models: SharedModels, family: Family, trained: Mapping[str, Artefact]
    ) -> None:
        self._name, self._answer = type(family).__name__, family.answerer(trained, models.device)

    def predict(self, queries: Sequence[Query]) -> tuple[list[dict[str, Any]], AnswerDistribution]:
        questions = [
            ImageQuestion(Image.fromarray(q.features[_PIXELS]), q.question, q.choices, q.columns)
            for q in queries
        ]
        rows = [{"answer": row} if isinstance(row, str) else row for row in self._answer(questions)]
        if len(rows) != len(queries) or not all(map(_has_answer, rows)):
            raise InputError(
                f"{self._name}.answerer must give, for each question, a text or a dictionary "
                "with an 'answer'"
            )
        plain = [
            {name: kind(row[name]) for name, kind in _TYPES.items() if row.get(name) is not None}
            for row in rows
        ]
        return plain, AnswerDistribution.of_rows(plain)


def _has_answer(row: Any) -> bool:
    return isinstance(row, Mapping) and row.get("answer") is not None
