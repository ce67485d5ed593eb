"""A plain SAN's stages and predictor, which take its settings one by one."""

from typing import Any

from safetensors import safe_open

from vqalab.models.classifier_family import Shape
from vqalab.models.classifier_stages import predict_classifier, served, train_classifier
from vqalab.models.predictor import Host, Predictor
from vqalab.models.san.family import San, SanSizes
from vqalab.store.artefact import Artefact
from vqalab.store.job import Run
from vqalab.training.loop import WEIGHTS


def train_san(run: Run, form: Any, sizes: SanSizes, **rest: Any) -> dict[str, Any]:
    return train_classifier(run, family=San(question=form, sizes=sizes), **rest)


def predict_san(run: Run, form: Any, sizes: SanSizes, **rest: Any) -> None:
    predict_classifier(run, family=San(question=form, sizes=sizes), **rest)


def load(host: Host, form: Any, sizes: Any, trained: Artefact, **rest: Any) -> Predictor:
    with safe_open(trained / WEIGHTS, "pt") as weights:
        words, answers, image = (
            weights.get_slice(f"{layer}.weight").get_shape()
            for layer in ("embed", "classify", "attention.embed")
        )
    network = San(question=form, sizes=sizes).network(Shape(words[0], answers[0], image[1]))
    return served(host, network, trained, **rest)
