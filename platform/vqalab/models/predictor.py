"""A trained model that answers new questions, outside any workspace."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from vqalab.models.ensemble.distribution import AnswerDistribution

_Shared = TypeVar("_Shared")


class PredictorSpec(NamedTuple):
    """How to build a predictor. Its arguments are plain values, stages, models and files."""

    predictor: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class ImageEncoder:
    """Work that depends on the image alone. Predictors that share one share its results."""

    prepare: Callable[[Image.Image], Any]
    view: Callable[[Sequence[Any]], Sequence[Any]]
    """From several prepared images to a result for each."""
    batch_size: int


@dataclass(frozen=True)
class Query:
    image_id: str
    """The digest of the image's bytes."""
    question: str
    choices: Sequence[str]
    objects: Sequence[str] | None
    explain: bool
    features: Mapping[ImageEncoder, Any]


def distinct_features(
    queries: Sequence[Query], encoder: ImageEncoder
) -> tuple[list[Any], np.ndarray]:
    """What `viewer` made of each of their photos, and which of those each query has."""
    features = {query.image_id: query.features[encoder] for query in queries}
    number_of = {image_id: number for number, image_id in enumerate(features)}
    return list(features.values()), np.array([number_of[query.image_id] for query in queries])


@dataclass
class SharedModels:
    """What the predictors of one process have in common."""

    device: str
    _shared: dict[str, Any] = field(default_factory=dict)

    def shared(self, key: str, build: Callable[[], _Shared]) -> _Shared:
        if key not in self._shared:
            self._shared[key] = build()
        return self._shared[key]


class Predictor(ABC):
    encoders: Sequence[ImageEncoder] = ()

    @abstractmethod
    def predict(self, queries: Sequence[Query]) -> tuple[list[dict[str, Any]], AnswerDistribution]:
        """Rows like those of its saved predictions, and the votes that an ensemble would get."""
