"""The `decode` block of a study."""

from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from vqalab.settings import Settings

Task = Literal["q-a", "qa-e", "q-ae"]
ANSWER: Task = "q-a"
EXPLAIN: Task = "qa-e"
JOINT: Task = "q-ae"
TASK_TITLES = {ANSWER: "Q→A", EXPLAIN: "QA→E", JOINT: "Q→AE"}
MAX_SETTINGS = 1000

Strategy = Literal["greedy", "beam", "top-k", "nucleus", "typical", "temperature"]
_READ = {
    "greedy": (),
    "beam": ("beams", "length_penalty"),
    "top-k": ("k", "temperature"),
    "nucleus": ("p", "temperature"),
    "typical": ("p", "temperature"),
    "temperature": ("temperature",),
}
_DEFAULT_TOKENS = {ANSWER: 32, EXPLAIN: 48, JOINT: 64}


class Decoding(Settings):
    """One way to turn a model's probabilities into a text."""

    strategy: Strategy = "beam"
    beams: int = Field(5, ge=1, le=100)
    length_penalty: float = Field(1.0, ge=-5, le=5)
    """A finished beam's log-probability is divided by its length to this power."""
    k: int = Field(50, ge=1)
    p: float = Field(0.9, gt=0, lt=1)
    temperature: float = Field(1.0, ge=0.01, le=100)
    max_tokens: int | None = Field(None, ge=1, le=256)

    @model_validator(mode="after")
    def _every_key_has_an_effect(self) -> Self:
        if idle := sorted(self.model_fields_set - self.given.keys()):
            users = " or ".join(name for name, keys in _READ.items() if idle[0] in keys)
            raise ValueError(
                f"'{idle[0]}' has no effect with strategy {self.strategy}; it belongs to {users}"
            )
        return self

    @property
    def is_random(self) -> bool:
        return self.strategy not in ("greedy", "beam")

    @property
    def width(self) -> int:
        """How many sequences it follows for one question."""
        return self.beams if self.strategy == "beam" else 1

    @property
    def limit(self) -> float:
        """Its k or p."""
        return self.k if self.strategy == "top-k" else self.p

    @property
    def given(self) -> dict[str, Any]:
        """The keys that it reads."""
        return {
            key: getattr(self, key) for key in ("strategy", *_READ[self.strategy], "max_tokens")
        }

    @property
    def label(self) -> str:
        shown = self.model_fields_set | set(_READ[self.strategy][:1])
        values = (
            f"{key}={value:.6g}"
            for key, value in self.given.items()
            if key != "strategy" and key in shown and value is not None
        )
        return " ".join([self.strategy, *values]).replace("temperature temperature", "temperature")

    def for_task(self, task: Task) -> "Decoding":
        """With its length limit filled in."""
        return Decoding(**self.given | {"max_tokens": self.max_tokens or _DEFAULT_TOKENS[task]})


def _crossed(value: Any) -> Any:
    """One entry or several; within an entry, every combination of the listed values."""
    settings: list[Any] = []
    for entry in value if isinstance(value, list | tuple) else [value]:
        if not isinstance(entry, dict):
            settings.append({"strategy": entry} if isinstance(entry, str) else entry)
            continue
        axes = [own if isinstance(own, list) else [own] for own in entry.values()]
        if not all(axes):
            raise ValueError("a list is empty")
        for values in product(*axes):
            settings.append(dict(zip(entry, values, strict=True)))
            if len(settings) > MAX_SETTINGS:
                raise ValueError(f"more than {MAX_SETTINGS:,} settings")
    if not settings:
        raise ValueError("the list is empty")
    return settings


_Sweep = Annotated[tuple[Decoding, ...], BeforeValidator(_crossed)]


class DecodeSettings(Settings):
    q_a: _Sweep = Field((Decoding(),), alias="q-a")
    qa_e: _Sweep = Field((Decoding(),), alias="qa-e")
    q_ae: _Sweep = Field((Decoding(),), alias="q-ae")
    choose_by: (
        Literal["s_e", "bleu4", "rouge_l", "meteor", "cider", "spice", "bertscore"] | None
    ) = None
    """Which explanation score on validation picks among a sweep's settings."""

    @model_validator(mode="after")
    def _no_repeats(self) -> Self:
        for task in self.named_tasks:
            seen = set()
            for setting in self.of(task):
                if (own := setting.for_task(task)) in seen:
                    raise ValueError(f"{task} lists '{setting.label}' twice")
                seen.add(own)
        return self

    @property
    def named_tasks(self) -> list[Task]:
        tasks = (ANSWER, EXPLAIN, JOINT)
        return [task for task in tasks if task.replace("-", "_") in self.model_fields_set]

    def of(self, task: Task) -> tuple[Decoding, ...]:
        return getattr(self, task.replace("-", "_"))
