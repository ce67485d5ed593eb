"""GVQA as a predictor."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor

from vqalab.data.word_vectors import VectorSource
from vqalab.models.answers import other_answers
from vqalab.models.classifier import Details
from vqalab.models.gvqa.concepts import extracted_words
from vqalab.models.gvqa.inference import whole_model
from vqalab.models.live import Classifier, word_vectors_of
from vqalab.models.predictor import Host, Predictor
from vqalab.models.questions import Batch, Questions
from vqalab.models.votes import ALTERNATIVES
from vqalab.precision import prepare_for_inference
from vqalab.store.artefact import Artefact


def load(
    host: Host,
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

    return Classifier(host, features, answers.json("answers"), precision, look, prepare)
