"""UMAE as a predictor, which answers new questions from a bundle."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from vqalab.data.detector import Detector
from vqalab.data.tables.cells import column_name
from vqalab.decoding.settings import Decoding, Task
from vqalab.devices.precision import autocast
from vqalab.models.ensemble.distribution import AnswerDistribution
from vqalab.models.predictor import ImageEncoder, Predictor, Query, SharedModels, distinct_features
from vqalab.models.prompting.replies import predicted_answer
from vqalab.models.prompting.templates import Example
from vqalab.models.umae.backbones.base import Pixels, Vlm
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.models.umae.backbones.features import Features, concatenate
from vqalab.models.umae.design import Design
from vqalab.models.umae.generation import TextGenerator
from vqalab.models.umae.network import load_network
from vqalab.models.umae.vision_features import VisionInputs, images_per_batch
from vqalab.store.artefact import Artefact
from vqalab.store.keys import key_of
from vqalab.store.work_item import ExecutionOptions

_NO_OBJECTS = "this model was trained with a list of objects, and the request gave none"
_NO_COLUMN = "this model's prompt holds {{{0}}}, and the request's `columns` gave no '{0}'"
_NO_LETTER = "asked for a letter, the model named none of the choices"


class UmaePredictor(Predictor):
    """Decodes the tasks of a route. `RoutePlan.predictor_spec` writes its arguments to a bundle.

    Args:
        models: The networks and image encoders that the predictors of this process share.
        steps: Each task of the route, with its design, backbone, weights, decoding and seed.
        precision: The precision to run in.
        dataset: The index of the dataset whose token opens each prompt.
        sees: Whether the model gets the image.
        reads_objects: Whether a prompt lists the image's objects.
        detector: The settings of the detector that finds objects where a request lists none.
        chooses: Whether it picks among a request's choices, by letter or by perplexity.
        explains_choice: Whether QA→E explains that choice, in place of the generated answer.
    """

    def __init__(
        self,
        models: SharedModels,
        steps: Sequence[Mapping[str, Any]],
        precision: str,
        dataset: int,
        sees: bool,
        reads_objects: bool,
        detector: dict[str, Any] | None,
        chooses: bool,
        explains_choice: bool,
    ) -> None:
        self._device, self._precision = models.device, precision
        self._reads_objects, self._explains_choice = reads_objects, explains_choice
        self._steps = [_TaskRunner(models, precision, dataset, sees, chooses, **s) for s in steps]
        self._columns = sorted({column for step in self._steps for column in step.design.columns})
        self._reads_choices = chooses or any(step.design.shows_choices for step in self._steps)
        self._detector = None
        if detector:
            load = partial(_load_detector, models.device, detector)
            self._detector = models.shared(key_of(detector), load)
        encoders = [self._detector, *(step.encoder for step in self._steps)]
        self.encoders = list(dict.fromkeys(filter(None, encoders)))

    def predict(self, queries: Sequence[Query]) -> tuple[list[dict[str, Any]], AnswerDistribution]:
        examples = [self._example(query) for query in queries]
        to_explain = [index for index, query in enumerate(queries) if query.explain]
        with torch.inference_mode(), autocast(self._device, self._precision):
            rows = self._steps[0].generate(examples, queries)
            if to_explain and len(self._steps) > 1:
                answers = [predicted_answer(row, self._explains_choice) for row in rows]
                answered = [examples[i]._replace(answer=answers[i]) for i in to_explain]
                explanations = self._steps[1].generate(answered, [queries[i] for i in to_explain])
                for index, explanation in zip(to_explain, explanations, strict=True):
                    rows[index] |= explanation
        if self._reads_objects:
            for row, query, example in zip(rows, queries, examples, strict=True):
                row["objects"] = list(example.objects)
                if query.objects is None and not self._detector:
                    row["notes"] = [_NO_OBJECTS]
        for row, example in zip(rows, examples, strict=True):
            notes = [
                _NO_COLUMN.format(name) for name in self._columns if name not in example.columns
            ]
            if "choice" in row and row["choice"] is None:
                notes.append(_NO_LETTER)
            if notes:
                row["notes"] = [*row.get("notes", ()), *notes]
        return rows, AnswerDistribution.of_rows(rows)

    def _example(self, query: Query) -> Example:
        if query.objects is not None:
            objects = query.objects if self._reads_objects else ()
        else:
            objects = query.features[self._detector] if self._detector else ()
        columns = {column_name(name): value for name, value in query.columns.items()}
        choices = query.choices if self._reads_choices else ()
        return Example(query.image_id, query.question, objects, choices, columns=columns)


class _TaskRunner:
    """Decodes one task of the route. Tasks with the same weights share a network."""

    def __init__(
        self,
        models: SharedModels,
        precision: str,
        dataset: int,
        sees: bool,
        chooses: bool,
        task: Task,
        design: dict[str, Any],
        backbone: dict[str, Any],
        weights: Artefact | None,
        decoding: dict[str, Any],
        seed: int,
    ) -> None:
        source = BackboneSource(**backbone)
        self.design = full_design = Design(backbone=source, **design)
        weights_key = weights.folder.name if weights else None
        load = partial(load_network, full_design, weights, models.device, precision)
        identity = [source, weights_key, precision, full_design.system, full_design.bits]
        network = models.shared(key_of(identity), load)
        self._generator = TextGenerator(full_design, network, task, dataset, chooses=chooses)
        self._settings = [(Decoding(**decoding), seed)]
        self.encoder = None
        if sees:
            # Networks that left the vision model as it was can share its features.
            vision_key = weights_key if full_design.finetune == "full" else None
            make = partial(_make_encoder, network, source, models.device, precision)
            self.encoder = models.shared(key_of(["vision", source, vision_key, precision]), make)

    def generate(self, examples: list[Example], queries: Sequence[Query]) -> list[dict[str, Any]]:
        images = VisionInputs(np.zeros(len(queries), int))
        if self.encoder:
            features, image_of = distinct_features(queries, self.encoder)
            images = VisionInputs(image_of, concatenate(features))
        limit = ExecutionOptions.decode_batch
        ((predictions, _),) = self._generator.generate(examples, images, self._settings, limit)
        return predictions


def _make_encoder(
    network: Vlm, source: BackboneSource, device: str, precision: str
) -> ImageEncoder:
    def encode(images: Sequence[Pixels]) -> list[Features]:
        with torch.inference_mode(), autocast(device, precision):
            batch = network.compute_features(images).to("cpu", getattr(torch, precision))
            # These are copies. In the feature cache, a slice would keep its whole batch in memory.
            return [batch[[index]] for index in range(len(batch))]

    return ImageEncoder(network.preprocess, encode, images_per_batch(source, device))


def _load_detector(device: str, settings: dict[str, Any]) -> ImageEncoder:
    detector = Detector(device=device, **settings)
    return ImageEncoder(detector.prepare, lambda images: [*map(detector.objects, images)], 1)
