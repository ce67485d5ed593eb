"""UMAE's settings, and the stages that they ask for."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from vqalab.data.features import FeatureReader
from vqalab.data.objects import ObjectSettings
from vqalab.data.parts import Part
from vqalab.decoding.settings import ANSWER, EXPLAIN, JOINT, MAX_SETTINGS, Task
from vqalab.errors import InputError
from vqalab.models.family import Family, Inputs, Route, Setup
from vqalab.models.predictor import Served
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.models.umae.design import (
    PLACEHOLDER,
    PLAIN_PROMPTS,
    TASKS,
    TUNED_PROMPTS,
    Design,
    Finetune,
    Lora,
)
from vqalab.settings import PathOrHubName
from vqalab.store.stage import Stage, Together
from vqalab.training.settings import TrainSettings

_NAME = "umae"
_TRAINING_ADVICE = (
    "raise resources.gradient_accumulation; set resources.gradient_checkpointing, or "
    "resources.fsdp with more workers; or choose model.finetune: lora"
)
_DECODING_ADVICE = "lower resources.decode_batch"
_ONLY_TRAINING = ("separate_models", "prompt_tokens", "label_smoothing", "max_output_tokens")
_JUDGED_BY_CHOICE = ("aokvqa", "vcr")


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
        return (_NAME,)

    def train_defaults(self) -> dict[str, Any]:
        return {
            "epochs": 10,
            "batch_size": 32,
            "questions_per_image": 8,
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
            idle += [f"train.{stage}{name}" for name in steps for stage in ("", f"{_NAME}.")]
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
        return self._source(setup).caveat(format)

    def train(self, setup: Setup) -> dict[str, Stage]:
        if self.finetune == "none":
            return {}
        self._tasks(all(own.has_explanations for own in setup.datasets))  # each must be learnt
        tasks = self._tasks(setup.split.train.has_explanations)
        if self.separate_models and EXPLAIN in tasks:
            return {task: self._training(setup, (task,)) for task in (ANSWER, EXPLAIN)}
        return {_NAME: self._training(setup, tasks)}

    def predict(self, setup: Setup, trained: Mapping[str, Stage], part: Part) -> Stage:
        first, *rest = setup.decoding
        learnt_to_explain = (
            self.finetune == "none" or setup.datasets[setup.dataset].has_explanations
        )
        if first == JOINT and not (learnt_to_explain or part.has_explanations):
            setup, first = replace(setup, decoding={ANSWER: setup.decoding[JOINT]}), ANSWER
        answers = self._decoding(setup, trained, part, first, None)
        return self._decoding(setup, trained, part, EXPLAIN, answers) if rest else answers

    def can_be_served(self) -> bool:
        return type(self) is Umae and self.test_image != "random" and self.explain == "own"

    def served(self, setup: Setup, trained: Mapping[str, Stage], part: Part) -> Served:
        """From the stages that would predict, so that it cannot differ from them."""
        last = self.predict(setup, trained, part)
        stages, given = [*filter(None, [last.arguments["answers"]]), last], last.arguments
        objects = given["inputs"].get("objects")
        arguments = {
            "steps": [_served_step(stage) for stage in stages],
            "precision": given["precision"],
            "dataset": given["dataset"],
            "sees": self.test_image == "own",
            "reads_objects": objects is not None,
            "detector": objects.settings
            if self.objects and objects and not self.objects.file
            else None,
            "chooses": self.choice == "perplexity",
            "explains_choice": given.get("explains_choice", False),
        }
        return Served("umae", arguments)

    def _tasks(self, explained: bool) -> tuple[Task, ...]:
        """Those that it can learn from a training set with explanations, or without."""
        if self.finetune != "none" and not explained:
            if ANSWER not in self.tasks:
                raise InputError("model.tasks: a dataset has no explanations, so it needs q-a")
            return (ANSWER,)
        return (ANSWER, EXPLAIN) if self.separate_models else self.tasks

    def _source(self, setup: Setup) -> BackboneSource:
        return BackboneSource.of(setup.pretrained(self.backbone), self.image_size, self.processor)

    def _design(self, setup: Setup, tasks: Sequence[Task]) -> Design:
        is_tuned, source = self.finetune != "none", self._source(setup)
        if source.longest_text and self.max_prompt_tokens + 2 > source.longest_text:
            most = source.longest_text - 2
            raise InputError(f"model.max_prompt_tokens: {self.backbone} reads at most {most:,}")
        prompts = (TUNED_PROMPTS if is_tuned else PLAIN_PROMPTS) | self.prompts
        return Design(
            backbone=source,
            finetune=self.finetune,
            lora=self.lora if self.finetune == "lora" else None,
            prompts={task: str(prompts[task]) for task in tasks},
            datasets=len(setup.datasets) if is_tuned and self.prompt_tokens else 0,
            separator=self.separator.strip() if JOINT in tasks else None,
            most_objects=self.objects.most if self.objects else 0,
            max_prompt_tokens=self.max_prompt_tokens,
        )

    def _training(self, setup: Setup, tasks: Sequence[Task]) -> Stage:
        def inputs(part: Part) -> Inputs:
            columns = ["image", "question", "answer"]
            columns += ["explanations", "choices", "correct_choice"] * (tuple(tasks) != (ANSWER,))
            columns += [name for name in ("dataset", "copy") if part.has(name)]
            return self._inputs(setup, part, columns)

        arguments = {
            "design": self._design(setup, tasks),
            "label_smoothing": self.label_smoothing,
            "max_output_tokens": self.max_output_tokens,
        }
        function = "vqalab.models.umae.training:train_umae"
        return setup.training_stage(
            _NAME, function, inputs, arguments, memory_advice=_TRAINING_ADVICE
        )

    def _decoding(
        self,
        setup: Setup,
        trained: Mapping[str, Stage],
        part: Part,
        task: Task,
        answers: Stage | None,
    ) -> Stage:
        weights = trained.get(task) or trained.get(_NAME)
        design = weights.arguments["design"] if weights else self._design(setup, [task])
        setting = setup.decoding[task].for_task(task)
        if setting.strategy == "top-k" and setting.k >= (design.backbone.vocabulary or 1e9):
            raise InputError(f"decode.{task}: k={setting.k} keeps every token, and has no effect")
        columns = ["id", "image", "question"]
        arguments: dict[str, Any] = {"task": task, "decoding": setting, "answers": answers}
        if task != EXPLAIN:
            columns += ["choices"] * (self.choice == "perplexity")
        elif self.explain == "gold":
            columns += ["answer", "choices", "correct_choice"]
        else:
            arguments["explains_choice"] = setup.format in _JUDGED_BY_CHOICE
        arguments |= {
            "design": design,
            "weights": weights,
            "precision": setup.train[_NAME].precision,
            "dataset": setup.dataset if design.datasets else 0,
            "inputs": self._inputs(setup, part, columns, self.test_image, self.test_objects),
        }
        return Stage(
            task,
            "vqalab.models.umae.inference:decode_part",
            arguments,
            seed=setup.seed if setting.is_random else None,
            kind="network",
            shared=True,  # so that the cells of a grid or a search are decoded together too
            together=Together("decoding", MAX_SETTINGS),
            memory_advice=_DECODING_ADVICE,
        )

    def _inputs(
        self,
        setup: Setup,
        part: Part,
        columns: Sequence[str],
        image: str = "own",
        with_objects: bool = True,
    ) -> Inputs:
        photos, precision = setup.photos, setup.train[_NAME].precision
        inputs: Inputs = {"rows": part.select(*columns)}
        if self.objects and with_objects:
            inputs["objects"] = photos.objects(part, self.objects, precision)
        if image == "none":
            return inputs
        pictures = photos.pictures(part, self.highlights)
        inputs["pictures"] = pictures.swapped(setup.seed) if image == "random" else pictures
        if self.cache_vision and self.finetune != "full":
            source = self._source(setup)
            inputs["sights"] = photos.planner.plan(
                "vision",
                "vqalab.models.umae.sights:extract",
                {"source": source, "precision": precision},
                pictures.by_id,
                FeatureReader,
                image_bytes=source.values_per_image * (4 if precision == "float32" else 2),
            )
        return inputs


def _served_step(stage: Stage) -> dict[str, Any]:
    given, design = stage.arguments, dict(stage.arguments["design"])
    source = design.pop("backbone")
    return {
        "task": given["task"],
        "design": design,
        "backbone": {name: getattr(source, name) for name in ("model", "image_size", "processor")},
        "weights": given["weights"],
        "decoding": given["decoding"].given,
        "seed": stage.own_seed,
    }
