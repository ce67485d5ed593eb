"""The keys of a study file that shape the study, as against those that set up one model."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from vqalab.data.settings import DataSettings
from vqalab.metrics.answers import METRICS
from vqalab.metrics.explanations import ORDER
from vqalab.metrics.verdicts import MOST_SEEDS, looks_between
from vqalab.settings import Auto, Settings, UserPath
from vqalab.store.work_item import ExecutionOptions

MAX_CELLS = 100_000


def _check_id(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", name):
        raise ValueError("use up to 100 letters, digits, - and _; free text belongs in a label")
    return name


def _check_list(value: Any) -> Any:
    if not isinstance(value, list):
        raise ValueError("expected a list, such as [0, 1, 2]")
    if not value:
        raise ValueError("the list is empty")
    if len({repr(item) for item in value}) < len(value):
        raise ValueError("a value is listed twice")
    return value


def _as_accuracy(value: Any) -> Any:
    """Read a bare published number as an accuracy."""
    return value if isinstance(value, dict) else {"accuracy": value}


Id = Annotated[str, AfterValidator(_check_id)]
"""A name that is safe in a file's name and in a URL."""
Values = Annotated[list[Any], BeforeValidator(_check_list)]
Seeds = Annotated[list[Annotated[int, Field(ge=0, strict=True)]], BeforeValidator(_check_list)]


class SequentialSeeds(Settings):
    """The `seeds` block, where it asks for more seeds only while a comparison is undecided."""

    least: int = Field(3, ge=2, le=MOST_SEEDS)
    most: int = Field(12, ge=2, le=MOST_SEEDS)
    margin: float = Field(1.0, ge=0, le=100)
    """A row is equivalent to its baseline if their accuracies differ by less than this."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.least > self.most:
            raise ValueError(f"least is {self.least}, which is more than most, {self.most}")
        return self

    @property
    def looks(self) -> list[int]:
        """The numbers of seeds after which a comparison is judged."""
        return looks_between(self.least, self.most)


class Resources(Settings):
    """The hardware for each stage that runs a network. None of it enters a stage's key."""

    workers: int = Field(1, ge=1)
    gpus: Annotated[float | None, Field(ge=0), Auto] = None
    """The share of a GPU for each worker. `auto` means 1 if the cluster has GPUs."""
    cpus: Annotated[int | None, Field(ge=1), Auto] = None
    """The number of CPUs for each worker."""
    grows_to: int | None = Field(None, ge=1)
    """How many such workers the cluster can hold, where its autoscaler's limits cannot be read."""
    max_hours: float | None = Field(None, gt=0)
    """After this long, a run saves its training, reports what has finished, and ends."""
    checkpoint_minutes: float = Field(5, ge=0)
    gradient_accumulation: int = Field(ExecutionOptions.gradient_accumulation, ge=1)
    """A step's batch goes through the network in this many pieces."""
    gradient_checkpointing: bool = ExecutionOptions.gradient_checkpointing
    fsdp: bool = ExecutionOptions.fsdp
    decode_batch: int = Field(ExecutionOptions.decode_batch, ge=1)
    """How many sequences are decoded at once."""

    @model_validator(mode="after")
    def _check_workers(self) -> Self:
        if (self.gpus or 0) > 1:
            raise ValueError(
                "gpus is one worker's share of a GPU, at most 1. A study uses all GPUs anyway; to "
                "train one model on several, raise workers"
            )
        if self.workers > 1 and self.gpus not in (None, 0, 1):
            raise ValueError("the workers of one model cannot share a GPU; set gpus to 1")
        if self.grows_to and (self.gpus is None or self.grows_to < self.workers):
            raise ValueError("grows_to needs a number for gpus, and is at least workers")
        if self.fsdp and self.workers == 1:
            raise ValueError("fsdp spreads a model over several workers; raise workers")
        return self

    @property
    def options(self) -> ExecutionOptions:
        """The settings that a running stage sees, as against those that only Ray needs."""
        omitted = {"workers", "gpus", "cpus", "grows_to", "max_hours", "checkpoint_minutes"}
        kept = self.model_dump(exclude=omitted)
        return ExecutionOptions(60 * self.checkpoint_minutes, gpu_share=self.gpus or 1.0, **kept)


class Range(Settings):
    """The values that a search may try for one setting."""

    choice: Values | None = None
    uniform: tuple[float, float] | None = None
    loguniform: tuple[float, float] | None = None
    randint: tuple[int, int] | None = None
    """Both ends are included."""

    @model_validator(mode="before")
    @classmethod
    def _read_list_as_choice(cls, value: Any) -> Any:
        return {"choice": value} if isinstance(value, list) else value

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("give one of choice, uniform, loguniform and randint")
        ends = self.uniform or self.loguniform or self.randint
        if ends and ends[0] >= ends[1]:
            raise ValueError("the lower end comes first")
        if self.loguniform and self.loguniform[0] <= 0:
            raise ValueError("loguniform needs ends above zero")
        return self

    @property
    def examples(self) -> list[Any]:
        """Values that a setting must accept for the whole range to suit it."""
        if ends := self.uniform or self.loguniform:
            low, high = ends
            # The ends may be whole numbers, so add a value that an integer setting refuses.
            return [low, high, low + (high - low) / math.pi]
        return list(self.choice or self.randint or ())


class SearchSettings(Settings):
    """The `search` block. `study/search.py` explains rounds and rungs."""

    space: dict[str, Range] = Field(min_length=1)
    trials: int = Field(20, ge=1, le=10_000)
    metric: Literal[*METRICS, *ORDER] | None = None  # type: ignore[valid-type]
    per_variant: bool = False
    """Tune each variant separately, instead of each family once."""
    round_size: int = Field(8, ge=1)
    rungs: int = Field(3, ge=1, le=10)
    """How many times a round's settings are compared; 1 trains them all in full."""
    halving_factor: int = Field(2, ge=2)
    """Each rung keeps one trial in this many, and the next trains this many times as long."""
    seed: int = Field(0, ge=0, lt=2**32)


class EnsembleSettings(Settings):
    """One entry of the `ensembles` block."""

    members: list[str] = Field(min_length=2, max_length=100)
    """The names of variants. A variant that is named again stands for its next seed."""
    combine: Literal["product", "mean", "fitted", "oracle"] = "product"
    label: str | None = None


_Figures = dict[Literal[*METRICS, *ORDER, "answer_bertscore"], float]  # type: ignore[valid-type]


class Published(Settings):
    """Scores from a paper, which the table shows beside the measured ones."""

    source: str
    note: str | None = None
    """Free text, for published figures that belong to no row."""
    scores: dict[str, dict[str, Annotated[_Figures, BeforeValidator(_as_accuracy)]]] = Field(
        default_factory=dict
    )
    """The scores by dataset, so they never appear beside another dataset's, and then by name.

    A name is a variant's id, or else that of a method which the study does not run.
    """

    def on(self, data: DataSettings) -> dict[str, dict[str, float]]:
        """Return the published scores on `data`, by name and then by metric."""
        if data.resplit and not data.name:  # A new split is no longer the published dataset.
            return {}
        return self.scores.get(data.label, {})


class Trackers(Settings):
    """The `track` block, which says where learning curves go while the study runs."""

    tensorboard: UserPath | None = None
    mlflow: str | None = None
    """The URI of an MLflow tracking server or folder."""
    wandb: str | None = None
    """The name of a Weights & Biases project."""


class PinnedModel(Settings):
    name: str
    revision: str


class Pinned(Settings):
    """The `pinned` block, which fixes what each machine would otherwise decide for itself."""

    precision: Literal["float32", "bfloat16", "float16"] | None = None
    """What `precision: auto` means."""
    models: list[PinnedModel] = Field(default_factory=list)
    """The commits of the hub's models, including those that are used by default."""


class StudySchema(Settings):
    """The top level of a study file, without the blocks that a `Recipe` is read from."""

    name: Id
    variants: dict[Id, dict[str, Any] | None] = Field(default_factory=dict)
    grid: dict[str, Values] = Field(default_factory=dict)
    seeds: Seeds = Field(default_factory=lambda: [0])
    """The seeds that every row gets. `Study.sequential` may give some rows more."""
    split_seeds: Seeds | None = None
    search: SearchSettings | None = None
    ensembles: dict[Id, EnsembleSettings] = Field(default_factory=dict)
    same_subset: bool = False
    """Also score the explanations of just those questions that every row answers rightly."""
    parts: bool = False
    """Also score each of a model's components separately."""
    published: Published | None = None
    pinned: Pinned = Pinned()
    track: Trackers = Trackers()
    resources: Resources = Resources()
