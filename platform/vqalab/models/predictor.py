"""The interface of a trained model that answers new questions, outside any workspace."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vqalab.models.ensemble.distribution import AnswerDistribution


class PredictorSpec(NamedTuple):
    """A predictor's name in a bundle, and its arguments: plain values, stages, models and files."""

    predictor: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class ImageEncoder:
    """The work that depends on the image alone. Predictors that share one share its results."""

    prepare: Callable[[Image.Image], Any]
    """Turns one image into the model's input."""
    view: Callable[[Sequence[Any]], Sequence[Any]]
    """Turns several prepared images into the features of each."""
    batch_size: int


@dataclass(frozen=True)
class Query:
    """One question for a predictor, with the features of its image."""

    image_id: str
    """The digest of the image's bytes."""
    question: str
    choices: Sequence[str]
    objects: Sequence[str] | None
    explain: bool
    features: Mapping[ImageEncoder, Any]
    """What each of the predictor's encoders made of the image."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The values of the further columns that a prompt may name."""


class ImageQuestion(NamedTuple):
    """One question for a user's `Family.answerer`."""

    image: Image.Image
    """It is upright and in RGB."""
    question: str
    choices: Sequence[str]
    columns: Mapping[str, str]
    """The text in each of the family's `prompt_columns`, as far as the request gave them."""


Answerer = Callable[[Sequence[ImageQuestion]], Iterable[str | Mapping[str, Any]]]
"""A function that gives each question's answer, as text or as a dictionary with further fields."""


def distinct_features(
    queries: Sequence[Query], encoder: ImageEncoder
) -> tuple[list[Any], np.ndarray]:
    """Return the features of each distinct image, and each query's index into them."""
    features = {query.image_id: query.features[encoder] for query in queries}
    index_of = {image_id: index for index, image_id in enumerate(features)}
    return list(features.values()), np.array([index_of[query.image_id] for query in queries])


@dataclass
class SharedModels:
    """The device and the loaded models that the predictors of one process have in common."""

    device: str
    _models: dict[str, Any] = field(default_factory=dict)

    def shared[Model](self, key: str, build: Callable[[], Model]) -> Model:
        """Return the model with this key, and build it if this is its first use."""
        if key not in self._models:
            self._models[key] = build()
        return self._models[key]


class Predictor(ABC):
    """A trained model that answers queries, whose images its `encoders` have already encoded."""

    encoders: Sequence[ImageEncoder] = ()

    @abstractmethod
    def predict(self, queries: Sequence[Query]) -> tuple[list[dict[str, Any]], AnswerDistribution]:
        """Return rows like the model's saved predictions, and its distribution for an ensemble."""
