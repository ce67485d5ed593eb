"""Loading SAN from the bundles of vqalab 0.2 and 0.3."""

from typing import Any

from safetensors import safe_open

from vqalab.models.classifier.predictor import network_predictor
from vqalab.models.classifier_family import Shape
from vqalab.models.predictor import Predictor, SharedModels
from vqalab.models.san.family import San
from vqalab.store.artefact import Artefact
from vqalab.training.loop import WEIGHTS


def load(models: SharedModels, form: Any, sizes: Any, trained: Artefact, **rest: Any) -> Predictor:
    """Return the predictor of a bundle that records no `Shape`, which its weights then give."""
    with safe_open(trained / WEIGHTS, "pt") as weights:
        words, answers, image = (
            weights.get_slice(f"{layer}.weight").get_shape()
            for layer in ("embed", "classify", "attention.embed")
        )
    network = San(question=form, sizes=sizes).network(Shape(words[0], answers[0], image[1]))
    return network_predictor(models, network, trained, **rest)
