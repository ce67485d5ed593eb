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
    """Which questions to read. The commands that take a dataset check their options by it too."""

    format: Literal[
        "vqa-v1", "vqa-v2", "vqa-cp-v1", "vqa-cp-v2", "okvqa", "aokvqa", "vqa-x", "vcr",
        "table", "hub", "llava", "gqa", "textvqa", "vizwiz", "e-snli-ve", "shapes",
    ]  # fmt: skip
    path: Path | str | dict[str, Path] | None = None
    """A file, folder, zip or glob; one of those for each split; or a name on the hub."""

    @field_validator("format", mode="before")
    @classmethod
    def _in_any_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @field_validator("path", mode="plain")
    @classmethod
    def _from_the_study_file(cls, value: Any, info: ValidationInfo) -> Any:
        format = info.data.get("format")
        if isinstance(value, dict) and format in TABLE_FORMATS.keys() - {"hub"}:
            paths = FrozenDict(
                {usual_name(str(split)) or "": path for split, path in value.items()}
            )
            is_valid = paths.keys() <= {*SPLITS} and len(paths) == len(value) > 0
            if not is_valid or not all(isinstance(path, str | Path) for path in paths.values()):
                raise ValueError("expected a path for each of train, val and test, or for some")
            return FrozenDict({split: absolute(path) for split, path in paths.items()})
        if value is not None and not isinstance(value, str | Path):
            raise ValueError(f"format {format} takes one path")
        if (
            format == "hub"
            and isinstance(value, str)
            and not Path(path_or_hub_name(value)).is_absolute()
        ):
            return str(value)
        return value and absolute(value)

    @model_validator(mode="after")
    def _fits_format(self) -> Self:
        given = {key for key in self.model_fields_set if getattr(self, key) not in (None, {}, ())}
        if unused := sorted(self.foreign_keys & given):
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
    def foreign_keys(self) -> set[str]:
        """The keys that belong to other formats."""
        keys = (
            {"path", "images", "missing_images", "slices"}
            if self.format == "shapes"
            else {"scenes", "questions_per_scene"}
        )
        if not self.is_table:
            keys |= {"columns", "where", "splits"}
        return keys if self.format == "hub" else keys | {"config"}

    @property
    def options(self) -> TableOptions:
        return TableOptions.model_construct(**self.given)

    @property
    def places(self) -> list[Path]:
        """The files and folders that have to exist."""
        return [] if self.path is None or isinstance(self.path, str) else places_of(self.path)


class DataSettings(Location):
    name: str | None = None
    """What results call this dataset; by default its format."""
    images: UserPath | None = None
    """A folder or zip. By default, images are looked for beside the questions."""
    missing_images: Literal["error", "skip"] = "error"
    """`skip` leaves their questions out, except those of the dataset's own test split."""
    resplit: Literal["changing-priors", "by-image"] | None = None
    test_share: float = Field(1 / 3, gt=0, lt=1)
    """Of all questions, wherever vqalab makes the test split."""
    validation: Literal["ordinary", "changing-priors"] = "ordinary"
    """`changing-priors` also holds whole groups out of train, and makes the choices on those."""
    validation_share: float | None = Field(None, gt=0, le=0.5)
    """Of train's questions. By default a tenth, and at most 8,000."""
    train_share: float = Field(1, gt=0, le=1)
    """Of train, in whole images. Validation and test stay as they are."""
    limit: int | None = Field(None, ge=1)
    """At most this many questions of each split, for a trial run."""
    leaderboard: bool = True
    """Also answer an unlabelled test split, if it and its images are there."""
    scenes: int = Field(2000, ge=10, le=1_000_000)
    questions_per_scene: int = Field(8, ge=1, le=20)

    @model_validator(mode="after")
    def _fits_split(self) -> Self:
        if self.validation == "changing-priors" and not self.has_changing_priors:
            raise ValueError("validation: changing-priors needs VQA-CP or resplit: changing-priors")
        return self

    @property
    def label(self) -> str:
        name = self.name or self.format + self.selection
        remarks = ["synthetic"] if self.format == "shapes" else []
        remarks += [f"a sample of {self.limit:,}"] if self.limit else []
        return f"{name} ({', '.join(remarks)})" if remarks else name

    @property
    def datasets(self) -> tuple["DataSettings", ...]:
        return (self,)

    @property
    def is_trained(self) -> bool:
        return True

    @property
    def is_tested(self) -> bool:
        return True

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=self.foreign_keys)

    @property
    def has_changing_priors(self) -> bool:
        if self.resplit:
            return self.resplit == "changing-priors"
        return self.format.startswith("vqa-cp")


class MixedData(DataSettings):
    """One of several datasets."""

    use: Literal["both", "train", "test"] = "both"
    upsample: int = Field(1, ge=1, le=100)
    """How many times an epoch shows each of its questions."""
    overlap: Literal["drop", "keep"] = "drop"
    """What becomes of its training questions on photos that another dataset holds out."""
    like: str | None = None
    """The trained dataset whose prompt token a test-only one borrows."""

    @model_validator(mode="after")
    def _fits_use(self) -> Self:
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


@dataclass(frozen=True)
class Mix:
    names: tuple[str, ...]
    datasets: tuple[MixedData, ...]

    @property
    def resplit(self) -> bool:
        return any(dataset.resplit for dataset in self.datasets)

    @property
    def trained(self) -> list[MixedData]:
        return [dataset for dataset in self.datasets if dataset.is_trained]

    def name_of(self, dataset: DataSettings) -> str:
        return self.names[self.datasets.index(dataset)]

    def as_json(self) -> dict[str, Any]:
        return {name: own.as_json() for name, own in zip(self.names, self.datasets, strict=True)}


class FeatureSettings(Settings):
    backbone: PathOrHubName = DEFAULT_BACKBONE
    size: int = Field(224, ge=16, le=2048)
    """Images are resized to a square of this side, without cropping."""
    layer: int = -1
    """Which of the backbone's feature maps to keep; −1 is the last."""
    grid: int | None = Field(None, ge=1)
    """Average the map down to at most this many regions a side. The default backbone's has 8."""
    precision: Precision = "auto"
    regions: UserPath | None = None
    """A TSV file of bottom-up features, or a folder of them, in place of a backbone's."""

    @model_validator(mode="before")
    @classmethod
    def _default_grid(cls, values: Any) -> Any:
        """Attending to all of its 256 patches would take four times as long."""
        if not isinstance(values, dict) or values.get("regions"):
            return values
        is_default = values.get("backbone", DEFAULT_BACKBONE) == DEFAULT_BACKBONE
        return {"grid": _DEFAULT_GRID} | values if is_default else values

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.regions and (idle := sorted(self.model_fields_set - {"regions"})):
            raise ValueError(f"'{idle[0]}' has no effect with a file of regions")
        return self
