"""The stages that UMAE's settings ask for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from vqalab.data.features import FeatureReader
from vqalab.data.parts import Part
from vqalab.decoding.settings import ANSWER, EXPLAIN, JOINT, MAX_SETTINGS, Task
from vqalab.errors import InputError
from vqalab.metrics.settings import JUDGED_BY_CHOICE
from vqalab.models.family import Inputs, PredictSetup, Setup
from vqalab.models.predictor import PredictorSpec
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.models.umae.design import (
    PLAIN_PROMPTS,
    TUNED_PROMPTS,
    Design,
)
from vqalab.store.stage import Batching, Stage

if TYPE_CHECKING:
    from vqalab.models.umae.family import Umae

NAME = "umae"
_TRAINING_ADVICE = (
    "raise resources.gradient_accumulation; set resources.gradient_checkpointing, or "
    "resources.fsdp with more workers; or choose model.finetune: lora"
)
_DECODING_ADVICE = "lower resources.decode_batch"


@dataclass(frozen=True)
class Stages:
    model: "Umae"
    setup: Setup

    def source(self) -> BackboneSource:
        return BackboneSource.of(
            self.setup.pretrained(self.model.backbone), self.model.image_size, self.model.processor
        )

    def design(self, tasks: Sequence[Task]) -> Design:
        is_tuned, source = self.model.finetune != "none", self.source()
        if source.longest_text and self.model.max_prompt_tokens + 2 > source.longest_text:
            most = source.longest_text - 2
            raise InputError(
                f"model.max_prompt_tokens: {self.model.backbone} reads at most {most:,}"
            )
        prompts = (TUNED_PROMPTS if is_tuned else PLAIN_PROMPTS) | self.model.prompts
        return Design(
            backbone=source,
            finetune=self.model.finetune,
            lora=self.model.lora if self.model.finetune == "lora" else None,
            prompts={task: str(prompts[task]) for task in tasks},
            datasets=len(self.setup.datasets) if is_tuned and self.model.prompt_tokens else 0,
            separator=self.model.separator.strip() if JOINT in tasks else None,
            most_objects=self.model.objects.most if self.model.objects else 0,
            max_prompt_tokens=self.model.max_prompt_tokens,
        )

    def training(self, tasks: Sequence[Task]) -> Stage:
        def inputs(part: Part) -> Inputs:
            columns = ["image", "question", "answer"]
            columns += ["explanations", "choices", "correct_choice"] * (tuple(tasks) != (ANSWER,))
            columns += [name for name in ("dataset", "copy") if part.has(name)]
            return self.inputs(part, columns)

        arguments = {
            "design": self.design(tasks),
            "label_smoothing": self.model.label_smoothing,
            "max_output_tokens": self.model.max_output_tokens,
        }
        function = "vqalab.models.umae.training:train_umae"
        return self.setup.training_stage(
            NAME, function, inputs, arguments, memory_advice=_TRAINING_ADVICE
        )

    def decoding(
        self,
        trained: Mapping[str, Stage],
        part: Part,
        task: Task,
        answers: Stage | None,
    ) -> Stage:
        assert isinstance(self.setup, PredictSetup)
        weights = trained.get(task) or trained.get(NAME)
        design = weights.arguments["design"] if weights else self.design([task])
        setting = self.setup.decoding[task].for_task(task)
        if setting.strategy == "top-k" and setting.k >= (design.backbone.vocabulary or 1e9):
            raise InputError(f"decode.{task}: k={setting.k} keeps every token, and has no effect")
        columns = ["id", "image", "question"]
        arguments: dict[str, Any] = {"task": task, "decoding": setting, "answers": answers}
        if task != EXPLAIN:
            columns += ["choices"] * (self.model.choice == "perplexity")
        elif self.model.explain == "gold":
            columns += ["answer", "choices", "correct_choice"]
        else:
            arguments["explains_choice"] = self.setup.format in JUDGED_BY_CHOICE
        precision = self.setup.train[NAME].precision
        arguments |= {
            "design": design,
            "weights": weights,
            "precision": precision,
            "dataset": self.setup.dataset if design.datasets else 0,
            "inputs": self.inputs(part, columns, self.model.test_image, self.model.test_objects),
        }
        return Stage(
            task,
            "vqalab.models.umae.inference:decode_part",
            arguments,
            version=2 if design.lora and precision != "float32" else 1,
            seed=self.setup.seed if setting.is_random else None,
            kind="network",
            shared=True,  # so that the cells of a grid or a search are decoded together too
            batching=Batching("decoding", MAX_SETTINGS),
            memory_advice=_DECODING_ADVICE,
        )

    def inputs(
        self,
        part: Part,
        columns: Sequence[str],
        image: str = "own",
        with_objects: bool = True,
    ) -> Inputs:
        images, precision = self.setup.images, self.setup.train[NAME].precision
        inputs: Inputs = {"rows": part.select(*columns)}
        if self.model.objects and with_objects:
            inputs["objects"] = images.objects(part, self.model.objects, precision)
        if image == "none":
            return inputs
        pictures = images.pictures(part, self.model.highlights)
        inputs["pictures"] = pictures.swapped(self.setup.seed) if image == "random" else pictures
        if self.model.finetune != "full":
            source = self.source()
            # Without the cache it has no shards and the same key, since the results are the same.
            inputs["sights"] = images.planner.plan(
                "vision",
                "vqalab.models.umae.vision_features:extract",
                {"source": source, "precision": precision},
                pictures.by_id if self.model.cache_vision else {},
                FeatureReader,
                image_bytes=source.values_per_image * (4 if precision == "float32" else 2),
            )
        return inputs

    def served(self, last: Stage) -> PredictorSpec:
        """From the stages that would predict, so that it cannot differ from them."""
        stages, given = [*filter(None, [last.arguments["answers"]]), last], last.arguments
        objects = given["inputs"].get("objects")
        arguments = {
            "steps": [_served_step(stage) for stage in stages],
            "precision": given["precision"],
            "dataset": given["dataset"],
            "sees": self.model.test_image == "own",
            "reads_objects": objects is not None,
            "detector": objects.settings
            if self.model.objects and objects and not self.model.objects.file
            else None,
            "chooses": self.model.choice == "perplexity",
            "explains_choice": given.get("explains_choice", False),
        }
        return PredictorSpec("umae", arguments)


def _served_step(stage: Stage) -> dict[str, Any]:
    given, design = stage.arguments, dict(stage.arguments["design"])
    source = design.pop("backbone")
    return {
        "task": given["task"],
        "design": design,
        "backbone": {name: getattr(source, name) for name in ("model", "image_size", "processor")},
        "weights": given["weights"],
        "decoding": given["decoding"].given,
        "seed": stage.derived_seed,
    }
