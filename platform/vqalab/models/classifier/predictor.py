"""Serving a classifier, with the builder of batches for questions that arrive live."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from vqalab.data.backbone import FeatureExtractor
from vqalab.data.tokens import Tokens
from vqalab.data.word_vectors import CachedVectors, VectorSource
from vqalab.devices.precision import autocast, prepare_for_inference
from vqalab.models.classifier import inference
from vqalab.models.classifier.feature_loader import FeatureLoader
from vqalab.models.classifier.questions import Questions
from vqalab.models.ensemble.distribution import AnswerDistribution
from vqalab.models.predictor import ImageEncoder, Predictor, Query, SharedModels, distinct_features
from vqalab.store.artefact import Artefact
from vqalab.store.keys import key_of


class ClassifierPredictor(Predictor):
    """Answers queries with the same `predict_rows` that answers a part's stored questions.

    `features` holds the settings of the image backbone, and `vectors` names the word vectors.
    A row lists the `unknown_words` of its question, which no question of train had. They are told
    by the network's `vocabulary`, or by `train_words` if it reads only pretrained vectors.
    """

    def __init__(
        self,
        models: SharedModels,
        predict_rows: inference.PredictRows,
        answers: Sequence[str],
        precision: str,
        features: dict[str, Any] | None = None,
        vectors: VectorSource | None = None,
        vocabulary: Mapping[str, int] | None = None,
        train_words: Artefact | None = None,
    ) -> None:
        self._train_words = set(train_words.json("words")) if train_words else vocabulary
        self._predict_rows, self._vocabulary = predict_rows, vocabulary
        self._answers, self._answer_names = tuple(answers), pa.array(answers)
        self._device, self._precision = models.device, precision
        self._vectors = None
        if vectors:
            self._vectors = models.shared(f"words {vectors.key}", partial(CachedVectors, vectors))
        if features:
            build = partial(_image_encoder, models.device, features)
            self.encoders = [models.shared(key_of(features), build)]

    def predict(self, queries: Sequence[Query]) -> tuple[list[dict[str, Any]], AnswerDistribution]:
        questions = self._live_questions(queries)
        with torch.inference_mode(), autocast(self._device, self._precision):
            logits, details = self._predict_rows(questions, np.arange(len(queries)))
            columns, log_probabilities = inference.rank_answers(logits, self._answer_names)
        rows = pa.table(columns | details).to_pylist()
        if known := self._train_words:
            tokens = questions.tokens
            for index, row in enumerate(rows):
                asked = dict.fromkeys(tokens.words[word] for word in tokens.full[index])
                row["unknown_words"] = [word for word in asked if word not in known] or None
        return rows, AnswerDistribution(self._answers, log_probabilities)

    def _live_questions(self, queries: Sequence[Query]) -> Questions:
        tokens = Tokens.of(query.question for query in queries)
        vectors = self._vectors.of(tokens.words) if self._vectors else None
        images = features = None
        if self.encoders:
            grids, images = distinct_features(queries, self.encoders[0])
            features = FeatureLoader(np.stack(grids), np.arange(len(grids)), self._device)
        return Questions(tokens, self._device, self._vocabulary, vectors, images, features)


def network_predictor(
    models: SharedModels,
    network: nn.Module,
    trained: Artefact,
    precision: str,
    answers: Artefact,
    vocabulary: Artefact,
    **sources: Any,
) -> Predictor:
    """Load the weights of a `ClassifierFamily`'s network, and return a predictor that runs it.

    `sources` are the `features` and `vectors` of a `ClassifierPredictor`.
    """
    prepare_for_inference(inference.load_weights(network, trained, models.device), precision)
    predict, names = partial(inference.run_network, network), answers.json("answers")
    word_ids = inference.load_vocabulary(vocabulary)
    return ClassifierPredictor(models, predict, names, precision, vocabulary=word_ids, **sources)


def _image_encoder(device: str, settings: dict[str, Any]) -> ImageEncoder:
    backbone = FeatureExtractor(device, **settings)

    def encode(pixels: Sequence[np.ndarray]) -> list[np.ndarray]:
        # With copies, the cache can free one image's features and keep those of its neighbours.
        return [grid.copy() for grid in backbone.features(pixels)]

    return ImageEncoder(backbone.pixels, encode, backbone.batch_size)
