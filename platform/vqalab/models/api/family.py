"""A model behind an OpenAI-compatible API, as a family that trains nothing."""

from collections.abc import Collection, Mapping
from dataclasses import fields

from vqalab.data.parts import Part
from vqalab.decoding.settings import ANSWER, EXPLAIN, JOINT, Decoding, Task
from vqalab.errors import InputError
from vqalab.metrics.settings import JUDGED_BY_CHOICE
from vqalab.models.api.endpoint import Endpoint
from vqalab.models.api.messages import STRATEGIES
from vqalab.models.api.settings import ApiSettings
from vqalab.models.family import Family, Inputs, PredictSetup, Route, Setup
from vqalab.models.prompting.contamination import contamination_caveat
from vqalab.models.prompting.templates import CHAT_PROMPTS, LETTER, PromptName
from vqalab.store.stage import Stage

# Nothing tells whether a hosted model thinks before it answers, so each gets room for that.
_MAX_TOKENS = 2048


class Api(ApiSettings, Family):
    """Asks a model that a server such as vLLM runs."""

    def trained_stages(self) -> tuple[str, ...]:
        return ()

    def idle_keys(self) -> Collection[str]:
        idle = ["features"]
        if EXPLAIN not in self.tasks:
            idle.append("model.explain")
        if self.test_image == "none":
            idle += ["model.image_size", "model.highlights"]
        return idle

    def explains(self) -> bool:
        return self.tasks != (ANSWER,)

    def routes(self, named: Collection[Task], *, explained: bool = True) -> list[Route]:
        return [self.tasks]

    def default_decoding(self, setup: Setup) -> Decoding:
        return Decoding(strategy="greedy", max_tokens=_MAX_TOKENS)

    def caveat(self, setup: Setup, format: str) -> str | None:
        return contamination_caveat(self.name, format)

    def train(self, setup: Setup) -> dict[str, Stage]:
        return {}

    def predict(self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part) -> Stage:
        first, *later = setup.decoding
        answers = self._stage(first, setup, part, None)
        return self._stage(later[0], setup, part, answers) if later else answers

    def _stage(self, task: Task, setup: PredictSetup, part: Part, answers: Stage | None) -> Stage:
        decoding = setup.decoding[task].for_task(task)
        if decoding.strategy not in STRATEGIES:
            raise InputError(
                f"decode.{task}: an API cannot be asked for strategy {decoding.strategy}; give "
                f"the row of '{self.name}' one of {', '.join(STRATEGIES)}"
            )
        names: list[PromptName] = [task]
        columns = ["id", "image", "question"]
        if task == EXPLAIN and self.explain == "gold":
            columns += ["answer", "choices", "correct_choice"]
        if task != EXPLAIN and self.choice == LETTER:
            names.append(LETTER)
        if task == JOINT:  # A choice that opens the reply shows where its answer ends.
            columns.append("choices")
        train = setup.datasets[setup.dataset] if self.shots else None
        prompts = self.resolve_prompts(names, CHAT_PROMPTS, train, setup.seed)
        rows = part.select(*columns, *prompts.stored_columns)
        endpoint = Endpoint(**{field.name: getattr(self, field.name) for field in fields(Endpoint)})
        arguments = {
            "endpoint": endpoint,
            "task": task,
            "prompts": prompts,
            "decoding": decoding,
            "extra_fields": self.request,
            "image_size": self.image_size if self.test_image != "none" else None,
            "inputs": {"rows": rows, **self._image_inputs(setup, part)},
            "answers": answers,
            "explains_choice": task == EXPLAIN and setup.format in JUDGED_BY_CHOICE,
        }
        return Stage(
            task,
            "vqalab.models.api.inference:ask_part",
            arguments,
            seed=setup.seed if decoding.is_random else None,
            shared=True,
            server=endpoint.server,
        )

    def _image_inputs(self, setup: Setup, part: Part) -> Inputs:
        inputs: Inputs = {}
        if self.objects:
            inputs["objects"] = setup.images.objects(part, self.objects, "float32")
        if self.test_image != "none":
            images = setup.images.part_images(part, self.highlights)
            inputs["pictures"] = (
                images.swapped(setup.seed) if self.test_image == "random" else images
            )
        return inputs
