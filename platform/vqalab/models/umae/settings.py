"""The keys of a study's `model` block for UMAE. `docs/umae.md` describes each."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from vqalab.decoding.settings import ANSWER, EXPLAIN, JOINT, TASKS, Task
from vqalab.errors import InputError
from vqalab.models.prompting.settings import PromptSettings
from vqalab.models.umae.design import Bits, Finetune, Lora
from vqalab.settings import Auto, PathOrHubName, PathText


def _sort_tasks(value: Any) -> Any:
    """Put one task or a list of them in the usual order. Pydantic refuses anything else."""
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(name in TASKS for name in names):
        return names
    return [task for task in TASKS if task in names]


class UmaeSettings(PromptSettings):
    """UMAE's settings, and the checks that they fit together."""

    backbone: PathOrHubName = "Salesforce/blip-vqa-base"
    image_size: int | None = Field(None, ge=16, le=2048)
    processor: dict[str, Any] = Field(default_factory=dict)
    """These settings are passed to a transformers model's image processor."""
    finetune: Finetune = "full"
    lora: Lora = Lora()
    bits: Bits = None
    start_from: PathText | None = None
    """Finetuning starts with the weights in this bundle."""
    tasks: Annotated[tuple[Task, ...], BeforeValidator(_sort_tasks)] = TASKS
    separate_models: bool = False
    """One model learns Q→A and another QA→E, and they are chained."""
    prompt_tokens: bool = True
    """A prompt opens with a new token for its task and another for its dataset."""
    separator: str = Field("|", min_length=1, max_length=40)
    """This stands between Q→AE's answer and explanation."""
    highlights: bool = True
    """VCR's boxes are drawn on the image."""
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    max_prompt_tokens: Annotated[int | None, Auto] = Field(None, ge=16)
    max_output_tokens: int = Field(128, ge=4, le=256)
    """A longer training target is cut."""
    cache_vision: bool = True
    """Where the vision model is frozen, run it once for each image and keep the result."""
    route: Literal["separate", "joint"] | None = None
    """Whether the row reports Q→A and then QA→E, or Q→AE. The default is the first, if it can."""
    choice: Literal["auto", "letter", "perplexity", "word-vectors"] = "auto"
    """`auto` is `letter` for an untuned chat model, and otherwise `perplexity`."""
    explain: Literal["own", "gold"] = "own"
    """Whether QA→E is given the model's answer or the right one at test time."""
    test_image: Literal["own", "none", "random"] = "own"
    test_objects: bool = True

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if not {ANSWER, JOINT} & set(self.tasks):
            raise ValueError("tasks: something must answer; add q-a or q-ae")
        if self.separate_models and not {ANSWER, EXPLAIN} <= set(self.tasks):
            raise ValueError("separate_models needs the tasks q-a and qa-e")
        needed = JOINT if self.route == "joint" else ANSWER
        if self.route and needed not in self.learnable_tasks(explained=True):
            raise ValueError(f"route: {self.route} needs one model that knows {needed}")
        if self.bits and self.finetune not in ("lora", "none"):
            raise ValueError("bits: 4-bit weights cannot be trained; set finetune to lora or none")
        if self.start_from and not self.is_tuned:
            raise ValueError(
                "start_from needs finetuning; `family: bundle` tests a bundle as it is"
            )
        if not self.separator.strip():
            raise ValueError("the separator cannot be blank")
        return self

    @property
    def is_tuned(self) -> bool:
        return self.finetune != "none"

    def needs_train(self) -> bool:
        return self.is_tuned or super().needs_train()

    def learnable_tasks(self, explained: bool) -> tuple[Task, ...]:
        """Return the tasks that it can learn from training data with explanations, or without."""
        if self.is_tuned and not explained:
            if ANSWER not in self.tasks:
                raise InputError("model.tasks: a dataset has no explanations, so it needs q-a")
            return (ANSWER,)
        return (ANSWER, EXPLAIN) if self.separate_models else self.tasks
