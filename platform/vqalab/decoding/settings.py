"""The `decode` block of a study, and the tasks that it has entries for."""

from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from vqalab.settings import Settings

Task = Literal["q-a", "qa-e", "q-ae"]
"""A model can answer a question, explain a given answer, or do both in one text."""
ANSWER: Task = "q-a"
EXPLAIN: Task = "qa-e"
JOINT: Task = "q-ae"
TASKS = (ANSWER, EXPLAIN, JOINT)
TASK_TITLES = {ANSWER: "Q→A", EXPLAIN: "QA→E", JOINT: "Q→AE"}
MAX_SETTINGS = 1000

Strategy = Literal["greedy", "beam", "top-k", "nucleus", "typical", "temperature"]
_STRATEGY_KEYS = {
    "greedy": (),
    "beam": ("beams", "length_penalty"),
    "top-k": ("k", "temperature"),
    "nucleus": ("p", "temperature"),
    "typical": ("p", "temperature"),
    "temperature": ("temperature",),
}
_MAX_TOKENS = {ANSWER: 32, EXPLAIN: 48, JOINT: 64}


class Decoding(Settings):
    """One way to turn a model's probabilities into a text."""

    strategy: Strategy = "beam"
    beams: int = Field(5, ge=1, le=100)
    length_penalty: float = Field(1.0, ge=-5, le=5)
    """A finished beam's log-probability is divided by its length to this power."""
    k: int = Field(50, ge=1)
    p: float = Field(0.9, gt=0, lt=1)
    temperature: float = Field(1.0, ge=0.01, le=100)
    max_tokens: int | None = Field(None, ge=1, le=16_384)

    @model_validator(mode="after")
    def _every_key_has_an_effect(self) -> Self:
        if idle := sorted(self.model_fields_set - self.given.keys()):
            users = " or ".join(name for name, keys in _STRATEGY_KEYS.items() if idle[0] in keys)
            raise ValueError(
                f"'{idle[0]}' has no effect with strategy {self.strategy}; it belongs to {users}"
            )
        return self

    @property
    def is_random(self) -> bool:
        """Whether it samples, so that its outputs depend on a seed."""
        return self.strategy not in ("greedy", "beam")

    @property
    def num_hypotheses(self) -> int:
        """How many partial outputs it follows for one question."""
        return self.beams if self.strategy == "beam" else 1

    @property
    def cutoff(self) -> float:
        """The `k` of top-k sampling, or the `p` of nucleus and typical sampling."""
        return self.k if self.strategy == "top-k" else self.p

    @property
    def given(self) -> dict[str, Any]:
        """The keys that have an effect with this strategy, and their values."""
        keys = ("strategy", *_STRATEGY_KEYS[self.strategy], "max_tokens")
        return {key: getattr(self, key) for key in keys}

    @property
    def label(self) -> str:
        """A short name for tables, such as "nucleus p=0.9"."""
        shown = self.model_fields_set | set(_STRATEGY_KEYS[self.strategy][:1])
        values = (
            f"{key}={value:.6g}"
            for key, value in self.given.items()
            if key != "strategy" and key in shown and value is not None
        )
        return " ".join([self.strategy, *values]).replace("temperature temperature", "temperature")

    def for_task(self, task: Task) -> "Decoding":
        """Return a copy whose `max_tokens` is the task's default, unless it was set."""
        return Decoding(**self.given | {"max_tokens": self.max_tokens or _MAX_TOKENS[task]})


def _with_defaults[Block: Settings](block: Block, values: dict[str, Any]) -> Block:
    """Return a copy with these values, which do not count as written in the study file."""
    copy = block.model_copy(update=values)
    copy.model_fields_set.intersection_update(block.model_fields_set)
    return copy


def _expand_sweep(value: Any) -> Any:
    """Turn one entry or a list of them into settings, one for each combination of listed values."""
    settings: list[Any] = []
    for entry in value if isinstance(value, list | tuple) else [value]:
        if not isinstance(entry, dict):
            settings.append({"strategy": entry} if isinstance(entry, str) else entry)
            continue
        axes = [axis if isinstance(axis, list) else [axis] for axis in entry.values()]
        if not all(axes):
            raise ValueError("a list of values to sweep is empty")
        for values in product(*axes):
            settings.append(dict(zip(entry, values, strict=True)))
            if len(settings) > MAX_SETTINGS:
                raise ValueError(f"more than {MAX_SETTINGS:,} settings")
    if not settings:
        raise ValueError("the list is empty")
    return settings


_Sweep = Annotated[tuple[Decoding, ...], BeforeValidator(_expand_sweep)]


class DecodeSettings(Settings):
    """The settings to decode each task with. Several settings for one task make a sweep."""

    q_a: _Sweep = Field((Decoding(),), alias="q-a")
    qa_e: _Sweep = Field((Decoding(),), alias="qa-e")
    q_ae: _Sweep = Field((Decoding(),), alias="q-ae")
    choose_by: (
        Literal["s_e", "bleu4", "rouge_l", "meteor", "cider", "spice", "bertscore"] | None
    ) = None
    """This explanation score, on validation data, picks among a sweep's settings."""

    @model_validator(mode="after")
    def _no_repeats(self) -> Self:
        for task in self.named_tasks:
            seen = set()
            for setting in self.of(task):
                if (complete := setting.for_task(task)) in seen:
                    raise ValueError(f"{task} lists '{setting.label}' twice")
                seen.add(complete)
        return self

    @property
    def named_tasks(self) -> list[Task]:
        """The tasks for which the study file has an entry."""
        return [task for task in TASKS if task.replace("-", "_") in self.model_fields_set]

    def with_default(self, default: Decoding) -> Self:
        """Return a copy with `default` for each unnamed task, and its `max_tokens` where unset."""
        copy = self
        for task in TASKS:
            settings = self.of(task) if task in self.named_tasks else (default,)
            if default.max_tokens:
                limit = {"max_tokens": default.max_tokens}
                settings = tuple(s if s.max_tokens else _with_defaults(s, limit) for s in settings)
            copy = _with_defaults(copy, {task.replace("-", "_"): settings})
        return copy

    def of(self, task: Task) -> tuple[Decoding, ...]:
        """Return the settings that are listed for a task."""
        return getattr(self, task.replace("-", "_"))
