"""UMAE's settings, and which models and routes they mean."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from vqalab.data.objects import ObjectSettings
from vqalab.data.parts import Part
from vqalab.decoding.settings import ANSWER, EXPLAIN, JOINT, Task
from vqalab.errors import InputError
from vqalab.models.family import Family, PredictSetup, Route, Setup
from vqalab.models.predictor import PredictorSpec
from vqalab.models.umae.design import (
    PLACEHOLDER,
    TASKS,
    Finetune,
    Lora,
)
from vqalab.models.umae.stages import NAME, Stages
from vqalab.settings import PathOrHubName
from vqalab.store.stage import Stage
from vqalab.training.settings import TrainSettings

_ONLY_TRAINING = ("separate_models", "prompt_tokens", "label_smoothing", "max_output_tokens")


def _in_order(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(name in TASKS for name in names):
        return names
    return [task for task in TASKS if task in names]


class Umae(Family):
    backbone: PathOrHubName = "Salesforce/blip-vqa-base"
    image_size: int | None = Field(None, ge=16, le=2048)
    processor: dict[str, Any] = Field(default_factory=dict)
    """Settings of a transformers model's image processor."""
    finetune: Finetune = "full"
    lora: Lora = Lora()
    tasks: Annotated[tuple[Task, ...], BeforeValidator(_in_order)] = TASKS
    separate_models: bool = False
    """One model learns Q→A and another QA→E, and they are chained."""
    prompt_tokens: bool = True
    prompts: dict[Task, str] = Field(default_factory=dict)
    separator: str = Field("|", min_length=1, max_length=40)
    """Between Q→AE's answer and explanation."""
    objects: ObjectSettings | None = None
    highlights: bool = True
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    max_prompt_tokens: int = Field(256, ge=16)
    max_output_tokens: int = Field(128, ge=4, le=256)
    """Of a training target."""
    cache_vision: bool = True
    """Where the vision model is frozen, run it once for each picture and keep the result."""
    route: Literal["separate", "joint"] | None = None
    """Whether the row reports Q→A and then QA→E, or Q→AE. By default the first, if it can."""
    choice: Literal["perplexity", "word-vectors"] = "perplexity"
    explain: Literal["own", "gold"] = "own"
    """Which answer QA→E is given at test time."""
    test_image: Literal["own", "none", "random"] = "own"
    test_objects: bool = True

    @field_validator("prompts")
    @classmethod
    def _known_placeholders(cls, prompts: dict[Task, str]) -> dict[Task, str]:
        for task, template in prompts.items():
            needed = {"question", *["answer"] * (task == EXPLAIN)}
            if set(PLACEHOLDER.findall(template)) - {"objects"} != needed:
                names = " and ".join(f"{{{name}}}" for name in sorted(needed, reverse=True))
                raise ValueError(f"{task} must hold {names}, and may hold {{objects}}")
        return prompts

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if not {ANSWER, JOINT} & set(self.tasks):
            raise ValueError("tasks: something must answer; add q-a or q-ae")
        if self.separate_models and not {ANSWER, EXPLAIN} <= set(self.tasks):
            raise ValueError("separate_models needs the tasks q-a and qa-e")
        needed = {"separate": ANSWER, "joint": JOINT, None: None}[self.route]
        if needed and needed not in self._tasks(explained=True):
            raise ValueError(f"route: {self.route} needs one model that knows {needed}")
        if not self.separator.strip():
            raise ValueError("the separator cannot be blank")
        for task, template in self.prompts.items():
            if self.objects and "{objects}" not in template:
                raise ValueError(f"prompts: {task} has no {{objects}}, so it would not get them")
        return self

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
        idle = ["features", *["model.lora"] * (self.finetune != "lora")]
        idle += ["model.test_objects"] * (self.objects is None)
        if self.finetune == "none":
            idle += [f"model.{name}" for name in _ONLY_TRAINING]
            steps = TrainSettings.model_fields.keys() - {"precision"}
            idle += [f"train.{stage}{name}" for name in steps for stage in ("", f"{NAME}.")]
        return idle

    def explains(self) -> bool:
        return self.tasks != (ANSWER,)

    def routes(self, named: Collection[Task], *, explained: bool = True) -> list[Route]:
        tasks = self._tasks(explained)
        separate = tuple(task for task in tasks if task != JOINT) if ANSWER in tasks else ()
        if JOINT not in tasks or self.route == "separate":
            return [separate]
        if EXPLAIN not in separate or self.route == "joint":
            return [(JOINT,)]
        return [separate, *[(JOINT,)] * (JOINT in named)]

    def caveat(self, setup: Setup, format: str) -> str | None:
        return Stages(self, setup).source().caveat(format)

    def train(self, setup: Setup) -> dict[str, Stage]:
        if self.finetune == "none":
            return {}
        self._tasks(all(own.has_explanations for own in setup.datasets))  # each must be learnt
        tasks = self._tasks(setup.split.train.has_explanations)
        if self.separate_models and EXPLAIN in tasks:
            return {task: Stages(self, setup).training((task,)) for task in (ANSWER, EXPLAIN)}
        return {NAME: Stages(self, setup).training(tasks)}

    def predict(self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part) -> Stage:
        first, *rest = setup.decoding
        learnt_to_explain = (
            self.finetune == "none" or setup.datasets[setup.dataset].has_explanations
        )
        if first == JOINT and not (learnt_to_explain or part.has_explanations):
            setup, first = replace(setup, decoding={ANSWER: setup.decoding[JOINT]}), ANSWER
        answers = Stages(self, setup).decoding(trained, part, first, None)
        return Stages(self, setup).decoding(trained, part, EXPLAIN, answers) if rest else answers

    def can_be_served(self) -> bool:
        return type(self) is Umae and self.test_image != "random" and self.explain == "own"

    def served(
        self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part
    ) -> PredictorSpec:
        return Stages(self, setup).served(self.predict(setup, trained, part))

    def _tasks(self, explained: bool) -> tuple[Task, ...]:
        """Those that it can learn from a training set with explanations, or without."""
        if self.finetune != "none" and not explained:
            if ANSWER not in self.tasks:
                raise InputError("model.tasks: a dataset has no explanations, so it needs q-a")
            return (ANSWER,)
        return (ANSWER, EXPLAIN) if self.separate_models else self.tasks
