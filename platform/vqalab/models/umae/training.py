"""The stage that finetunes UMAE."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from string import ascii_uppercase
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from vqalab.decoding.settings import ANSWER, EXPLAIN
from vqalab.devices.compact import can_be_compact
from vqalab.devices.precision import cast_frozen_layers
from vqalab.models.family import Inputs
from vqalab.models.prompting.shots import gold_answer
from vqalab.models.prompting.templates import LETTER, Example, PromptName
from vqalab.models.umae.backbones.base import Tokens, Vlm
from vqalab.models.umae.design import Design
from vqalab.models.umae.network import build_network, continue_from, output_losses
from vqalab.models.umae.prompts import Prompt, Prompter
from vqalab.models.umae.vision_features import VisionInputs, VisionLoader
from vqalab.store.artefact import Artefact
from vqalab.store.work_item import StageRun
from vqalab.training.batching import batches, places_in_runs
from vqalab.training.dropout import Noise
from vqalab.training.loop import fit
from vqalab.training.settings import TrainSettings

_CUT_TARGET = "had a target longer than model.max_output_tokens, which was cut"
_TOKENIZE_AT_ONCE = 1024


def train_umae(
    run: StageRun,
    settings: TrainSettings,
    train: Inputs,
    validation: Sequence[Inputs],
    design: Design,
    label_smoothing: float,
    max_output_tokens: int,
    start: Artefact | None = None,
) -> dict[str, Any]:
    """Finetune the backbone on the design's tasks, and save the best epoch's trained weights."""
    torch.manual_seed(run.seed)  # LoRA's matrices are drawn while the network is built.
    compact = design.finetune == "lora" and can_be_compact(run.device, settings.precision)
    network = build_network(design, compact=compact, device=run.device)
    if start:
        continue_from(network, start)
    network.set_dropout(settings.dropout)
    cast_frozen_layers(network, settings.precision)
    make_objective = partial(TextObjective, network, design, settings.precision, max_output_tokens)
    objective = make_objective(train, label_smoothing)
    held_out = [make_objective(inputs, label_smoothing=0.0) for inputs in validation]
    facts = fit(run, settings, lambda: network, objective, held_out, lambda model: model.blocks())
    count, (_, warnings) = len(objective.training_rows), objective.length_statistics
    facts["notes"] += [f"{n:,} of {count:,} instances {warning}" for warning, n in warnings.items()]
    return facts | {"instances": count, "too_long": dict(warnings)}


@dataclass(frozen=True)
class TextBatch:
    """All that the network is given for some training instances."""

    images: VisionInputs
    prompts: Sequence[Tokens]
    """Each prompt is here once, although a question's several explanations all have it."""
    prompt_of: np.ndarray
    """This holds the index of each target's prompt."""
    targets: Sequence[Tokens]


class TextObjective:
    """Teacher forcing on one part of the data. The training loop's rows are its instances.

    A question gives one instance of Q→A, and one of each other task for each of its explanations.
    If the model is to choose by letter, a question with a right choice gives one of that too.
    """

    def __init__(
        self,
        network: Vlm,
        design: Design,
        precision: str,
        max_target_tokens: int,
        inputs: Inputs,
        label_smoothing: float,
    ) -> None:
        self._table = table = inputs["rows"].read().combine_chunks()
        self._tasks, self._prompter = list(design.prompts), Prompter(design, network)
        self._max_target_tokens, self._label_smoothing = max_target_tokens, label_smoothing
        self._loader = VisionLoader(network, inputs, precision)
        objects = inputs.get("objects")
        self._objects = objects.of(table["image"].to_pylist()) if objects else None
        by_task = [np.repeat(np.arange(table.num_rows), _counts(table, t)) for t in self._tasks]
        # For each instance, these hold the index of its question, its explanation and its task.
        self._question_of = np.concatenate(by_task)
        self._explanation_of = np.concatenate([places_in_runs(questions) for questions in by_task])
        self._task_of = np.repeat(range(len(by_task)), [len(questions) for questions in by_task])
        self.training_rows = self.validation_rows = np.arange(len(self._question_of))
        # The copies of an up-sampled question count as other images, or they would share a batch.
        copy = table["copy"].to_numpy() if "copy" in table.column_names else 0
        self.images = (self._loader.image_of + copy * table.num_rows)[self._question_of]

    @cached_property
    def length_statistics(self) -> tuple[float, Counter[str]]:
        """The mean number of tokens in a target, and the counts of warnings about long texts."""
        tokens, warnings = 0, Counter[str]()
        for rows in batches(self.training_rows, _TOKENIZE_AT_ONCE):
            for _, prompt, target in self._tokenize(rows):
                tokens += min(len(target), self._max_target_tokens)
                if prompt.warning:
                    warnings[prompt.warning] += 1
                if len(target) > self._max_target_tokens:
                    warnings[_CUT_TARGET] += 1
        return tokens / max(len(self.training_rows), 1), warnings

    def expect(self, upcoming: Iterable[np.ndarray], gpu_share: float) -> None:
        """Start to read the images of the next batches."""
        self._loader.expect(self._question_of[rows] for rows in upcoming)

    def batch(self, network: Vlm, rows: np.ndarray, noise: Noise) -> TextBatch:
        """Tokenize these instances, and read their images."""
        index_of: dict[tuple[int, Tokens], int] = {}
        prompt_of, targets = [], []
        for question, prompt, target in self._tokenize(rows):
            prompt_of.append(index_of.setdefault((question, prompt.tokens), len(index_of)))
            targets.append(target[: self._max_target_tokens])
        questions, prompts = zip(*index_of, strict=True)
        # FSDP's workers must call the vision model equally often, so it takes all images at once.
        images = self._loader.load(np.array(questions), images_per_pass=len(questions))
        return TextBatch(images, prompts, np.array(prompt_of), targets)

    def loss(self, network: Vlm, batch: TextBatch) -> Tensor:
        """Return each instance's loss, scaled so that their mean is the mean over tokens."""
        encoded, smoothing = batch.images.encode(network, batch.prompts), self._label_smoothing
        mean_length, _ = self.length_statistics
        losses = output_losses(network, encoded, batch.prompt_of, batch.targets, smoothing)
        return losses / mean_length

    def score(self, network: Vlm, batch: TextBatch) -> Tensor:
        return -self.loss(network, batch)

    def _tokenize(self, rows: np.ndarray) -> Iterator[tuple[int, Prompt, list[int]]]:
        """Yield each instance's question index, prompt and uncut target."""
        questions, prompts = self._question_of[rows].tolist(), {}
        records = self._table.take(questions).to_pylist()
        for row, question, record in zip(rows, questions, records, strict=True):
            task, index = self._tasks[self._task_of[row]], self._explanation_of[row]
            if (question, task) not in prompts:
                answer = gold_answer(record) if task == EXPLAIN else ""
                objects = self._objects[question] if self._objects else ()
                example, dataset = Example.of(record, objects, answer), record.get("dataset", 0)
                prompts[question, task] = self._prompter.prompt(task, dataset, example)
            answer = (
                ascii_uppercase[record["correct_choice"]] if task == LETTER else record["answer"]
            )
            explanation = "" if task in (ANSWER, LETTER) else record["explanations"][index]
            yield (
                question,
                prompts[question, task],
                self._prompter.target(task, answer, explanation),
            )


def _counts(questions: pa.Table, task: PromptName) -> int | np.ndarray:
    """Return how many instances of a task each question gives."""
    if task == ANSWER:
        return 1
    if task == LETTER:
        return questions["correct_choice"].to_numpy() >= 0
    return pc.list_value_length(questions["explanations"]).to_numpy()
