"""SAN as vqalab 0.2 and 0.3 exported it: with two settings, and its sizes only in its weights."""

from typing import Any

from safetensors import safe_open

from vqalab.models.classifier.stages import served
from vqalab.models.classifier_family import Shape
from vqalab.models.predictor import Predictor, SharedModels
from vqalab.models.san.family import San
from vqalab.store.artefact import Artefact
from vqalab.training.loop import WEIGHTS


def load(host: SharedModels, form: Any, sizes: Any, trained: Artefact, **rest: Any) -> Predictor:
    with safe_open(trained / WEIGHTS, "pt") as weights:
        words, answers, image = (
            weights.get_slice(f"{layer}.weight").get_shape()
            for layer in ("embed", "classify", "attention.embed")
        )
    family = San(question=form, sizes=sizes)
    return served(host, family.network(Shape(words[0], answers[0], image[1])), trained, **rest)
