"""UMAE as a model family."""

from collections.abc import Collection, Mapping
from typing import Any

from vqalab.data.parts import Part
from vqalab.decoding.settings import ANSWER, EXPLAIN, JOINT, Decoding, Task
from vqalab.models.family import Family, GpuMemory, PredictSetup, Route, Setup
from vqalab.models.predictor import PredictorSpec
from vqalab.models.prompting.replies import mentions_thinking
from vqalab.models.umae.settings import UmaeSettings
from vqalab.models.umae.stages import NAME, RoutePlan, backbone_source, gpu_memory, training_stages
from vqalab.store.stage import Stage
from vqalab.store.work_item import ExecutionOptions
from vqalab.training.settings import TrainSettings

_TRAINING_KEYS = ("separate_models", "prompt_tokens", "label_smoothing", "max_output_tokens")
_THINKING_TOKENS = 2048


class Umae(UmaeSettings, Family):
    """Finetunes a pretrained vision-language model to answer questions and explain its answers."""

    def trained_stages(self) -> tuple[str, ...]:
        return (NAME,)

    def train_defaults(self) -> dict[str, Any]:
        return {
            "epochs": 10,
            "batch_size": 32,
            "questions_per_image": 1,
            "lr": 2e-4 if self.finetune == "lora" else 1e-5,
            "schedule": "linear",
            "warmup": 0.04,
            "clip_norm": 1.0,
            "dropout": 0.0,
        }

    def idle_keys(self) -> Collection[str]:
        idle = ["features"]
        if self.finetune != "lora":
            idle.append("model.lora")
        if self.objects is None:
            idle.append("model.test_objects")
        if self.is_tuned:
            idle.append("model.shots")
        else:
            idle += [f"model.{name}" for name in _TRAINING_KEYS]
            for name in TrainSettings.model_fields.keys() - {"precision"}:
                idle += [f"train.{name}", f"train.{NAME}.{name}"]
        return idle

    def source_bundle(self) -> str | None:
        return self.start_from

    def explains(self) -> bool:
        return self.tasks != (ANSWER,)

    def routes(self, named: Collection[Task], *, explained: bool = True) -> list[Route]:
        tasks = self.learnable_tasks(explained)
        separate = tuple(task for task in tasks if task != JOINT) if ANSWER in tasks else ()
        if JOINT not in tasks or self.route == "separate":
            return [separate]
        if EXPLAIN not in separate or self.route == "joint":
            return [(JOINT,)]
        return [separate, (JOINT,)] if JOINT in named else [separate]

    def default_decoding(self, setup: Setup) -> Decoding | None:
        """Decode an untuned chat model greedily, as is usual, and give it room if it thinks."""
        if self.is_tuned or not (template := backbone_source(self, setup).chat_template):
            return None
        max_tokens = _THINKING_TOKENS if mentions_thinking(template) else None
        return Decoding(strategy="greedy", max_tokens=max_tokens)

    def caveat(self, setup: Setup, format: str) -> str | None:
        return backbone_source(self, setup).caveat(format)

    def gpu_memory(
        self, setup: Setup, options: ExecutionOptions, workers: int, beams: int
    ) -> GpuMemory:
        return gpu_memory(self, setup, options, workers, beams)

    def train(self, setup: Setup) -> dict[str, Stage]:
        return training_stages(self, setup)

    def predict(self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part) -> Stage:
        return RoutePlan(self, setup, trained, part).stages[-1]

    def can_be_served(self) -> bool:
        return type(self) is Umae and self.test_image != "random" and self.explain == "own"

    def served(
        self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part
    ) -> PredictorSpec:
        return RoutePlan(self, setup, trained, part).predictor_spec()
