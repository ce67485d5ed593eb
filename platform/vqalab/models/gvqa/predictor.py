"""GVQA as a predictor."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor

from vqalab.data.answer_vocabulary import other_answers
from vqalab.data.word_vectors import VectorSource
from vqalab.devices.precision import prepare_for_inference
from vqalab.models.classifier.inference import Details
from vqalab.models.classifier.predictor import ClassifierPredictor, word_vectors_of
from vqalab.models.classifier.questions import Batch, Questions
from vqalab.models.ensemble.distribution import ALTERNATIVES
from vqalab.models.gvqa.concepts import extracted_words
from vqalab.models.gvqa.inference import whole_model
from vqalab.models.predictor import Predictor, SharedModels
from vqalab.store.artefact import Artefact


def load(
    host: SharedModels,
    features: dict[str, Any],
    trained: Mapping[str, Artefact],
    precision: str,
    answers: Artefact,
    concepts: Artefact,
    clusters: Artefact,
    vectors: VectorSource,
    extracts: bool,
) -> Predictor:
    add_vectors = word_vectors_of(host, vectors)

    def prepare(questions: Questions) -> None:
        add_vectors(questions)
        if extracts:
            questions.loaded_sequences["extracted"] = extracted_words(questions.tokens)

    packed = partial(prepare_for_inference, precision=precision)
    model = whole_model(trained, concepts, host.device, extracts=extracts, prepare=packed)
    examples = defaultdict(list)
    others = other_answers(answers)
    for answer, cluster in zip(others, clusters.array("of-answer").tolist(), strict=True):
        examples[cluster].append(answer)

    def look(batch: Batch) -> tuple[Tensor, Details]:
        logits, details = model(batch)
        if "cluster" in details:
            numbers = details["cluster"].to_pylist()
            details["cluster_answers"] = [examples[number][:ALTERNATIVES] for number in numbers]
        return logits, details

    return ClassifierPredictor(host, features, answers.json("answers"), precision, look, prepare)
