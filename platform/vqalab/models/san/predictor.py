"""SAN as a predictor."""

from functools import partial
from typing import Any

from safetensors import safe_open

from vqalab.models.classifier import load_weights
from vqalab.models.live import Classifier
from vqalab.models.predictor import Host, Predictor
from vqalab.models.san.family import SanSizes
from vqalab.models.san.network import SanNetwork, numbered_by
from vqalab.precision import prepare_for_inference
from vqalab.store.artefact import Artefact
from vqalab.training.loop import WEIGHTS


def load(
    host: Host,
    features: dict[str, Any],
    trained: Artefact,
    precision: str,
    form: str,
    sizes: dict[str, int],
    answers: Artefact,
    vocabulary: Artefact,
) -> Predictor:
    words, choices = vocabulary.json("words"), answers.json("answers")
    with safe_open(trained / WEIGHTS, "pt") as weights:
        channels = weights.get_slice("attention.embed.weight").get_shape()[1]
    network = SanNetwork(form, SanSizes(**sizes), len(words), channels, len(choices))
    prepare_for_inference(load_weights(network, trained, host.device), precision)
    renumber = partial(numbered_by, {word: number for number, word in enumerate(words)})
    return Classifier(host, features, choices, precision, network.described, renumber)
