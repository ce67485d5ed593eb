"""The stage that finetunes UMAE."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from vqalab.decoding.settings import ANSWER, EXPLAIN, Task
from vqalab.devices.precision import cast_frozen_layers
from vqalab.models.family import Inputs
from vqalab.models.umae.backbones.base import Vlm
from vqalab.models.umae.design import Design
from vqalab.models.umae.network import build, output_losses
from vqalab.models.umae.prompts import Prompt, Prompter, explained_answer
from vqalab.models.umae.vision_features import VisionFeatures
from vqalab.store.work_item import StageRun
from vqalab.training.batching import batches, places_in_runs
from vqalab.training.dropout import Noise
from vqalab.training.loop import fit
from vqalab.training.settings import TrainSettings

_CUT_OUTPUT = "had a target longer than model.max_output_tokens, which was cut"
_SURVEY_BATCH = 1024


def train_umae(
    run: StageRun,
    settings: TrainSettings,
    train: Inputs,
    validation: Sequence[Inputs],
    design: Design,
    label_smoothing: float,
    max_output_tokens: int,
) -> dict[str, Any]:
    torch.manual_seed(run.seed)  # LoRA's matrices are drawn here
    network = build(design)
    network.set_dropout(settings.dropout)
    cast_frozen_layers(network, settings.precision)
    prompter, tasks = Prompter(design, network), list(design.prompts)
    first, *others = (
        Instances(
            own,
            tasks,
            prompter,
            VisionFeatures(network, own, settings.precision),
            max_output_tokens,
        )
        for own in (train, *validation)
    )
    first.label_smoothing = label_smoothing
    facts = fit(run, settings, lambda: network, first, others, lambda own: own.blocks())
    count, losses = len(first.training_rows), first.survey.losses
    facts["notes"] += [f"{n:,} of {count:,} instances {what}" for what, n in losses.items()]
    return facts | {"instances": count, "too_long": dict(losses)}


@dataclass(frozen=True)
class Batch:
    prompts: Sequence[tuple[int, ...]]
    """The distinct ones. A question's several explanations share theirs."""
    questions: Sequence[int]
    """For each prompt."""
    prompt_of: np.ndarray
    outputs: Sequence[Sequence[int]]


@dataclass(frozen=True)
class Survey:
    mean_output_tokens: float
    losses: Counter[str]


class Instances:
    """A question gives one instance of Q→A, and one of each other task for each explanation."""

    label_smoothing = 0.0

    def __init__(
        self,
        inputs: Inputs,
        tasks: Sequence[Task],
        prompter: Prompter,
        sights: VisionFeatures,
        max_output_tokens: int,
    ) -> None:
        self._table = table = inputs["rows"].read().combine_chunks()
        self._tasks, self._prompter, self._longest = tasks, prompter, max_output_tokens
        self._sights = sights
        self._objects = inputs.get("objects") and inputs["objects"].of(table["image"].to_pylist())
        counts = [
            1 if task == ANSWER else pc.list_value_length(table["explanations"]).to_numpy()
            for task in tasks
        ]
        asked = [np.repeat(np.arange(table.num_rows), own) for own in counts]
        self._question = np.concatenate(asked)
        self._explanation = np.concatenate([places_in_runs(own) for own in asked])
        self._task = np.repeat(np.arange(len(tasks)), [len(own) for own in asked])
        self.training_rows = self.validation_rows = np.arange(len(self._question))
        # The copies of an up-sampled question count as other images, or they would share a batch.
        copy = table["copy"].to_numpy() if "copy" in table.column_names else 0
        self.images = (self._sights.image_of + copy * table.num_rows)[self._question]

    @cached_property
    def survey(self) -> Survey:
        tokens, losses = 0, Counter[str]()
        for rows in batches(self.training_rows, _SURVEY_BATCH):
            for _, prompt, output in self._written(rows):
                tokens += min(len(output), self._longest)
                losses.update(
                    filter(None, [prompt.loss, _CUT_OUTPUT * (len(output) > self._longest)])
                )
        return Survey(tokens / max(len(self.training_rows), 1), losses)

    def expect(self, upcoming: Iterable[np.ndarray], gpu_share: float) -> None:
        self._sights.expect(self._question[rows] for rows in upcoming)

    def batch(self, rows: np.ndarray, noise: Noise) -> Batch:
        numbers: dict[tuple[int, tuple[int, ...]], int] = {}
        prompt_of, outputs = [], []
        for question, prompt, output in self._written(rows):
            prompt_of.append(numbers.setdefault((question, prompt.tokens), len(numbers)))
            outputs.append(output[: self._longest])
        questions, prompts = zip(*numbers, strict=True)
        return Batch(prompts, list(questions), np.array(prompt_of), outputs)

    def loss(self, network: Vlm, batch: Batch) -> Tensor:
        """Scaled so that its mean over instances is the mean over tokens."""
        read = network.read(*self._sights.of(batch.questions), batch.prompts)
        losses = output_losses(network, read, batch.prompt_of, batch.outputs, self.label_smoothing)
        return losses / self.survey.mean_output_tokens

    def score(self, network: Vlm, batch: Batch) -> Tensor:
        return -self.loss(network, batch)

    def _written(self, rows: np.ndarray) -> Iterator[tuple[int, Prompt, list[int]]]:
        questions, prompts = self._question[rows].tolist(), {}
        records = self._table.take(questions).to_pylist()
        for row, question, record in zip(rows, questions, records, strict=True):
            task = self._tasks[self._task[row]]
            if (question, task) not in prompts:
                prompts[question, task] = self._prompter.prompt(
                    task,
                    record.get("dataset", 0),
                    record["question"],
                    explained_answer(record) if task == EXPLAIN else "",
                    self._objects[question] if self._objects else (),
                )
            explanation = "" if task == ANSWER else record["explanations"][self._explanation[row]]
            output = self._prompter.output(task, record["answer"], explanation)
            yield question, prompts[question, task], output
