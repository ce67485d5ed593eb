"""The `data` and `features` blocks of a study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from vqalab.data.schema import DERIVED_COLUMNS
from vqalab.data.tables.files import places_of
from vqalab.data.tables.formats import TABLE_FORMATS
from vqalab.data.tables.options import SPLITS, FrozenDict, TableOptions
from vqalab.data.tables.splits import usual_name
from vqalab.settings import PathOrHubName, Precision, Settings, UserPath, absolute, path_or_hub_name

DEFAULT_BACKBONE, _DEFAULT_GRID = "timm/vit_small_patch14_dinov2.lvd142m", 8


class Location(TableOptions):
    """Which questions to read, as a study or a command that takes a dataset states it."""

    format: Literal[
        "vqa-v1", "vqa-v2", "vqa-cp-v1", "vqa-cp-v2", "okvqa", "aokvqa", "vqa-x", "vcr",
        "table", "hub", "llava", "gqa", "textvqa", "vizwiz", "e-snli-ve", "shapes",
    ]  # fmt: skip
    path: Path | str | dict[str, Path] | None = None
    """A file, folder, zip or glob; one of those for each split; or a name on the hub."""

    @field_validator("format", mode="before")
    @classmethod
    def _lower_format(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @field_validator("path", mode="plain")
    @classmethod
    def _resolve_path(cls, value: Any, info: ValidationInfo) -> Any:
        """Make paths absolute, and leave a name on the hub as it is."""
        format = info.data.get("format")
        if isinstance(value, dict) and format in TABLE_FORMATS.keys() - {"hub"}:
            paths = {usual_name(str(split)) or "": path for split, path in value.items()}
            is_valid = paths.keys() <= set(SPLITS) and len(paths) == len(value) > 0
            if not is_valid or not all(isinstance(path, str | Path) for path in paths.values()):
                raise ValueError("expected a path for each of train, val and test, or for some")
            return FrozenDict({split: absolute(path) for split, path in paths.items()})
        if value is not None and not isinstance(value, str | Path):
            raise ValueError(f"format {format} takes one path")
        may_be_hub_name = format == "hub" and isinstance(value, str)
        if may_be_hub_name and not Path(path_or_hub_name(value)).is_absolute():
            return str(value)
        return absolute(value) if value else value

    @model_validator(mode="after")
    def _check_against_format(self) -> Self:
        given = {key for key in self.model_fields_set if getattr(self, key) not in (None, {}, ())}
        if unused := sorted(self.keys_of_other_formats & given):
            raise ValueError(f"'{unused[0]}' has no effect with format {self.format}")
        if self.format != "shapes" and not self.path:
            raise ValueError(f"format {self.format} needs a 'path'")
        if self.splits and isinstance(self.path, dict):
            raise ValueError("'splits' has no effect with a path for each split")
        if not self.is_table and not {*self.slices} <= {*DERIVED_COLUMNS}:
            raise ValueError(f"format {self.format} can be sliced by question_type and answer_type")
        return self

    @property
    def is_table(self) -> bool:
        return self.format in TABLE_FORMATS

    @property
    def keys_of_other_formats(self) -> set[str]:
        """The settings that have no effect with this format."""
        if self.format == "shapes":
            keys = {"path", "images", "missing_images", "slices"}
        else:
            keys = {"scenes", "questions_per_scene"}
        if not self.is_table:
            keys |= {"columns", "where", "splits"}
        return keys if self.format == "hub" else keys | {"config"}

    @property
    def options(self) -> TableOptions:
        """The settings that the table reader takes."""
        return TableOptions.model_construct(**self.given)

    @property
    def places(self) -> list[Path]:
        """The files and folders that have to exist."""
        return [] if self.path is None or isinstance(self.path, str) else places_of(self.path)


class DataSettings(Location):
    """A study's `data` block: which dataset to read, and how to split it."""

    name: str | None = None
    """The name that results give this dataset. By default it is the format."""
    images: UserPath | None = None
    """The folder or zip of the images. By default, they are looked for beside the questions."""
    missing_images: Literal["error", "skip"] = "error"
    """`skip` drops questions whose image is missing, except in the dataset's own test split."""
    resplit: Literal["changing-priors", "by-image"] | None = None
    """How to pool the dataset's own splits and divide them anew."""
    test_share: float = Field(1 / 3, gt=0, lt=1)
    """The share of all questions that go to test, wherever vqalab makes the test split."""
    validation: Literal["ordinary", "changing-priors"] = "ordinary"
    """`changing-priors` also holds whole groups out of train, and makes the choices on those."""
    validation_share: float | None = Field(None, gt=0, le=0.5)
    """The share of train's questions to hold out. By default it is a tenth, and at most 8,000."""
    train_share: float = Field(1, gt=0, le=1)
    """The share of train to keep, in whole images. Validation and test stay as they are."""
    limit: int | None = Field(None, ge=1)
    """At most this many questions of each split are used, for a trial run."""
    leaderboard: bool = True
    """Whether to answer an unlabelled test split too, if it and its images are there."""
    scenes: int = Field(2000, ge=10, le=1_000_000)
    """The number of images that the format `shapes` generates."""
    questions_per_scene: int = Field(8, ge=1, le=20)

    @model_validator(mode="after")
    def _check_validation(self) -> Self:
        if self.validation == "changing-priors" and not self.has_changing_priors:
            raise ValueError("validation: changing-priors needs VQA-CP or resplit: changing-priors")
        return self

    @property
    def label(self) -> str:
        """The dataset's name in a report's headings."""
        name = self.name or self.format + self.selection
        remarks = ["synthetic"] if self.format == "shapes" else []
        if self.limit:
            remarks.append(f"a sample of {self.limit:,}")
        return f"{name} ({', '.join(remarks)})" if remarks else name

    @property
    def datasets(self) -> tuple["DataSettings", ...]:
        """This dataset alone, so that callers can treat it as they do a `Mix`."""
        return (self,)

    @property
    def is_trained(self) -> bool:
        return True

    @property
    def is_tested(self) -> bool:
        return True

    @property
    def needs_images(self) -> bool:
        return True

    @property
    def is_zero_shot(self) -> bool:
        """Whether it tests models that were trained on the other datasets of a mix."""
        return False

    @property
    def needs_splitting(self) -> bool:
        """Whether more than the dataset's own test split is needed: to train, or to make one."""
        return self.is_trained or bool(self.resplit) or self.format == "shapes"

    @property
    def wants_leaderboard(self) -> bool:
        return self.leaderboard and self.is_tested

    @property
    def has_changing_priors(self) -> bool:
        if self.resplit:
            return self.resplit == "changing-priors"
        return self.format.startswith("vqa-cp")

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=self.keys_of_other_formats)


class MixedData(DataSettings):
    """The settings of one dataset in a mix of several."""

    use: Literal["both", "train", "test"] = "both"
    upsample: int = Field(1, ge=1, le=100)
    """How many times an epoch shows each of its questions."""
    overlap: Literal["drop", "keep"] = "drop"
    """What becomes of its training questions on images that another dataset holds out."""
    like: str | None = None
    """The trained dataset whose prompt token a test-only one borrows."""

    @model_validator(mode="after")
    def _check_against_use(self) -> Self:
        if self.train_share < 1 and not self.is_trained:
            raise ValueError("'train_share' has no effect with `use: test`")
        if self.like and self.is_trained:
            raise ValueError("'like' has no effect without `use: test`")
        return self

    @property
    def is_trained(self) -> bool:
        return self.use != "test"

    @property
    def is_tested(self) -> bool:
        return self.use != "train"

    @property
    def is_zero_shot(self) -> bool:
        return self.use == "test"

    @property
    def wants_leaderboard(self) -> bool:
        return super().wants_leaderboard and self.needs_splitting


class EvaluationData(DataSettings):
    """The settings of a dataset in a study that only tests, and so has no train or validation."""

    @property
    def is_trained(self) -> bool:
        return False


class ScoringData(EvaluationData):
    """The settings of a dataset in a study of prediction files, which reads only its references."""

    @property
    def needs_images(self) -> bool:
        return False

    @property
    def wants_leaderboard(self) -> bool:
        return False


@dataclass(frozen=True)
class Mix:
    """A `data` block that names several datasets."""

    names: tuple[str, ...]
    datasets: tuple[DataSettings, ...]

    @property
    def resplit(self) -> bool:
        return any(dataset.resplit for dataset in self.datasets)

    @property
    def trained(self) -> list[MixedData]:
        return [d for d in self.datasets if isinstance(d, MixedData) and d.is_trained]

    def name_of(self, dataset: DataSettings) -> str:
        return self.names[self.datasets.index(dataset)]

    def as_json(self) -> dict[str, Any]:
        return {name: data.as_json() for name, data in zip(self.names, self.datasets, strict=True)}


class FeatureSettings(Settings):
    """A study's `features` block: how images become the regions that classifiers attend to."""

    backbone: PathOrHubName = DEFAULT_BACKBONE
    size: int = Field(224, ge=16, le=2048)
    """Images are resized to a square of this side, without cropping."""
    layer: int = -1
    """Which of the backbone's feature maps to keep; −1 is the last."""
    grid: int | None = Field(None, ge=1)
    """The map is averaged down to at most this many regions a side: 8 for the default backbone."""
    precision: Precision = "auto"
    regions: UserPath | None = None
    """A TSV file of bottom-up features, or a folder of them, in place of a backbone's."""

    @model_validator(mode="before")
    @classmethod
    def _default_grid(cls, values: Any) -> Any:
        """Pool the default backbone's 256 patches, which would take four times as long whole."""
        if not isinstance(values, dict) or values.get("regions"):
            return values
        is_default = values.get("backbone", DEFAULT_BACKBONE) == DEFAULT_BACKBONE
        return {"grid": _DEFAULT_GRID} | values if is_default else values

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if self.regions and (unused := sorted(self.model_fields_set - {"regions"})):
            raise ValueError(f"'{unused[0]}' has no effect with a file of regions")
        return self
