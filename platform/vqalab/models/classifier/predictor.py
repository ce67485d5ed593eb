"""Classifiers as predictors: new questions take the same path as a part's rows."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from vqalab.data.backbone import Extractor
from vqalab.data.tokens import Tokens
from vqalab.data.word_vectors import CachedVectors, VectorSource
from vqalab.devices.precision import autocast
from vqalab.models.classifier.inference import Details, described
from vqalab.models.classifier.questions import Batch, Questions
from vqalab.models.ensemble.distribution import AnswerDistribution
from vqalab.models.predictor import ImageEncoder, Predictor, Query, SharedModels, distinct_features
from vqalab.store.keys import key_of
from vqalab.training.dropout import Noise


class ClassifierPredictor(Predictor):
    def __init__(
        self,
        host: SharedModels,
        features: dict[str, Any] | None,
        answers: Sequence[str],
        precision: str,
        look: Callable[[Batch], tuple[Tensor, Details]],
        prepare: Callable[[Questions], None],
    ) -> None:
        """`prepare` gives the questions whatever else `look` reads of them."""
        if features:
            self.encoders = [
                host.shared(key_of(features), lambda: _viewer(Extractor(host.device, **features)))
            ]
        self._answers, self._vocabulary = tuple(answers), pa.array(answers)
        self._device, self._precision = host.device, precision
        self._look, self._prepare = look, prepare

    def predict(self, queries: Sequence[Query]) -> tuple[list[dict[str, Any]], AnswerDistribution]:
        questions = Questions({}, self._device)
        questions.tokens = Tokens.of(query.question for query in queries)
        for encoder in self.encoders:
            grids, questions.images = distinct_features(queries, encoder)
            questions.inputs["features"] = SimpleNamespace(grids=np.stack(grids))
            questions.feature_rows = np.arange(len(grids))
        self._prepare(questions)
        with torch.inference_mode(), autocast(self._device, self._precision):
            logits, details = self._look(Batch(questions, np.arange(len(queries)), Noise()))
            columns, distributions = described(logits, self._vocabulary)
        return pa.table(columns | details).to_pylist(), AnswerDistribution(
            self._answers, distributions
        )


def word_vectors_of(host: SharedModels, source: VectorSource) -> Callable[[Questions], None]:
    """Gives new questions their words' vectors."""
    known = host.shared(f"words {source.key}", lambda: CachedVectors(source))

    def add(questions: Questions) -> None:
        questions.word_vectors = questions.tensor(known.of(questions.tokens.words))

    return add


def _viewer(backbone: Extractor) -> ImageEncoder:
    def view(pixels: Sequence[np.ndarray]) -> list[np.ndarray]:
        # Copies, so that the cache can free one image's without its neighbours'.
        return [grid.copy() for grid in backbone.features(pixels)]

    return ImageEncoder(backbone.pixels, view, backbone.batch_size)
