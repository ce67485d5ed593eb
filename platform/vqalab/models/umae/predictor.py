"""UMAE as a predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from vqalab.data.detector import Detector
from vqalab.decoding.settings import Decoding, Task
from vqalab.devices.precision import autocast
from vqalab.models.ensemble.distribution import AnswerDistribution
from vqalab.models.predictor import ImageEncoder, Predictor, Query, SharedModels, distinct_features
from vqalab.models.umae.answering import Asked, Generator
from vqalab.models.umae.backbones.base import Vlm
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.models.umae.design import Design
from vqalab.models.umae.network import restore
from vqalab.models.umae.prompts import own_answer
from vqalab.models.umae.vision_features import images_per_batch, seen
from vqalab.store.artefact import Artefact
from vqalab.store.keys import key_of
from vqalab.store.work_item import ExecutionOptions
from vqalab.training.loop import WEIGHTS

_NO_OBJECTS = "this model was trained with a list of objects, and the request gave none"


class UmaePredictor(Predictor):
    def __init__(
        self,
        host: SharedModels,
        steps: Sequence[Mapping[str, Any]],
        precision: str,
        dataset: int,
        sees: bool,
        reads_objects: bool,
        detector: dict[str, Any] | None,
        chooses: bool,
        explains_choice: bool,
    ) -> None:
        """`steps` are the route's tasks, each with its design, weights, decoding and seed."""
        self._device, self._precision, self._dataset = host.device, precision, dataset
        self._reads_objects, self._chooses = reads_objects, chooses
        self._explains_choice = explains_choice
        self._steps = [_Step(host, precision, sees, **step) for step in steps]
        self._detector = None
        if detector:
            self._detector = host.shared(key_of(detector), partial(_detecting, host, detector))
        encoders = [self._detector, *(step.encoder for step in self._steps)]
        self.encoders = list(dict.fromkeys(filter(None, encoders)))

    def predict(self, queries: Sequence[Query]) -> tuple[list[dict[str, Any]], AnswerDistribution]:
        asked = [
            Asked(
                own.image_id, own.question, own.choices if self._chooses else (), self._objects(own)
            )
            for own in queries
        ]
        first, *later = self._steps
        with torch.inference_mode(), autocast(self._device, self._precision):
            rows = first.reply(self._dataset, asked, queries)
            wanted = [number for number, query in enumerate(queries) if query.explain]
            for step in later if wanted else ():
                answers = {n: own_answer(rows[n], self._explains_choice) for n in wanted}
                told = [replace(asked[n], choices=(), answer=own) for n, own in answers.items()]
                replies = step.reply(self._dataset, told, [queries[n] for n in wanted])
                for number, reply in zip(wanted, replies, strict=True):
                    rows[number] |= reply
        for row, query, own in zip(rows, queries, asked, strict=True):
            if self._reads_objects:
                row["objects"] = list(own.objects)
                if query.objects is None and not self._detector:
                    row["notes"] = [*row.get("notes", ()), _NO_OBJECTS]
        return rows, AnswerDistribution.of_rows(rows)

    def _objects(self, query: Query) -> Sequence[str]:
        if query.objects is not None:
            return query.objects if self._reads_objects else ()
        return query.features[self._detector] if self._detector else ()


class _Step:
    def __init__(
        self,
        host: SharedModels,
        precision: str,
        sees: bool,
        task: Task,
        design: dict[str, Any],
        backbone: dict[str, Any],
        weights: Artefact | None,
        decoding: dict[str, Any],
        seed: int,
    ) -> None:
        source = BackboneSource(**backbone)
        own = Design(backbone=source, **design)
        learnt = weights and weights.folder.name
        network = host.shared(
            key_of([source, learnt, precision]),
            lambda: restore(
                own, load_file(weights / WEIGHTS) if weights else {}, host.device, precision
            ),
        )
        self._generator = Generator(own, network, ExecutionOptions.decode_batch)
        self._task, self._settings = task, [(Decoding(**decoding), seed)]
        self.encoder = None
        if sees:
            key = key_of(["vision", source, learnt if own.finetune == "full" else None, precision])
            self.encoder = host.shared(
                key, partial(_seeing, network, source, host.device, precision)
            )

    def reply(
        self, dataset: int, asked: Sequence[Asked], queries: Sequence[Query]
    ) -> list[dict[str, Any]]:
        sights: tuple[Tensor | None, np.ndarray] = (None, np.zeros(len(asked), int))
        if self.encoder:
            features, image_of = distinct_features(queries, self.encoder)
            sights = (self._generator.network.tensor(torch.stack(features)), image_of)
        (replies,) = self._generator.reply(self._task, dataset, asked, sights, self._settings)
        return replies.rows


def _seeing(network: Vlm, source: BackboneSource, device: str, precision: str) -> ImageEncoder:
    def view(pixels: Sequence[dict[str, Tensor]]) -> list[Tensor]:
        with torch.inference_mode(), autocast(device, precision):
            sights = seen(network, pixels).to("cpu", getattr(torch, precision))
            return [own.clone() for own in sights]

    return ImageEncoder(network.pixels, view, images_per_batch(source, device))


def _detecting(host: SharedModels, settings: dict[str, Any]) -> ImageEncoder:
    detector = Detector(device=host.device, **settings)
    return ImageEncoder(detector.prepare, lambda images: [*map(detector.objects, images)], 1)
