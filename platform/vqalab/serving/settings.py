"""Defines the settings of a deployment file, and the arguments of the Serve application."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from vqalab.bundles.feature_cache import DEFAULT_CACHE_MB
from vqalab.bundles.format import BEST
from vqalab.settings import Auto, Settings, UserPath
from vqalab.study.document import read_document
from vqalab.study.schema import Id
from vqalab.study.validation import BlockChecker

_IS_A_STUDY = (
    "this is a study, and `serve` takes a bundle or a deployment file. Make a bundle with `vqalab "
    "export`, or write beside the study a file that holds `models: {{best: {{study: {name}}}}}`"
)


class ModelSource(Settings):
    """A model to serve: either a bundle, or a study and the options that `export` takes."""

    bundle: UserPath | None = None
    study: UserPath | None = None
    variant: str = BEST
    seed: int | None = None
    split_seed: int | None = None
    dataset: str | None = None
    member: str | None = None
    """Where `variant` is an ensemble, the one of its members to serve on its own."""
    set: list[str] = Field(default_factory=list)
    """The `--set` options with which the study was run."""

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_path(cls, value: Any) -> Any:
        return {"bundle": value} if isinstance(value, str) else value

    @field_validator("set", mode="before")
    @classmethod
    def _require_list(cls, value: Any) -> Any:
        if not isinstance(value, list):
            raise ValueError('expected a list of --set options, as in ["seeds=[0]"]')
        return value

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if (self.bundle is None) == (self.study is None):
            raise ValueError("give either 'bundle' or 'study', to say where the model comes from")
        if self.bundle and (unused := sorted(self.model_fields_set - {"bundle"})):
            raise ValueError(f"'{unused[0]}' has no effect with a bundle; remove it")
        return self


class Replicas(Settings):
    """The range within which the number of replicas follows the load. A bare number fixes it."""

    min: int = Field(1, ge=1)
    max: int = Field(1, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_number(cls, value: Any) -> Any:
        return {"min": value, "max": value} if isinstance(value, int) else value

    @model_validator(mode="after")
    def _require_order(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"max is {self.max}, and must be at least min, which is {self.min}")
        return self


class Capacity(Settings):
    """The resources and limits of a server. Each of its replicas holds all the models."""

    replicas: Replicas = Replicas()
    gpus: Annotated[float | None, Field(ge=0, le=1), Auto] = None
    cpus: Annotated[int | None, Field(ge=1), Auto] = None
    max_batch: int = Field(32, ge=1, le=1024)
    max_queue: int = Field(256, ge=1)
    """How many requests may wait for a replica. Any more get a 503."""
    cache_mb: int = Field(DEFAULT_CACHE_MB, ge=0)


class Deployment(Capacity):
    """A deployment file, such as serve/best.yaml, which names the models to serve."""

    models: dict[Id, ModelSource] = Field(min_length=1)

    @classmethod
    def read(cls, file: str | Path) -> "Deployment":
        document = read_document(Path(os.path.expanduser(file)))  # noqa: PTH111
        checker = BlockChecker(document, str(file))
        if "models" not in document and "model" in document:
            raise checker.error([], _IS_A_STUDY.format(name=Path(file).name))
        return checker.validate(cls, document)


class Launch(Capacity):
    """The application's arguments. Users' Serve configs store these fields by name."""

    bundles: dict[Id, str] = Field(min_length=1)
    """Each model's bundle, as a folder that every node can see."""
    digests: dict[Id, str] = Field(default_factory=dict)
    """Each bundle's digest at launch, so that a later replica cannot serve a different model."""
    trusted: list[Id] | None = None
    """The models whose bundles' own code may run."""
    key_sha256: str | None = None
    """The digest of the API key. Without one, only this machine is served."""
    threads: int | None = Field(None, ge=1)
    """How many threads torch uses for each model. By default it is `cpus`."""
    surge: bool = True
    """Whether an update starts new replicas before it stops the old."""
