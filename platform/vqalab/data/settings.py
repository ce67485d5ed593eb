"""The `data` and `features` blocks of a study."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from vqalab.settings import PathOrHubName, Precision, Settings, UserPath

DEFAULT_BACKBONE, _DEFAULT_GRID = "timm/vit_small_patch14_dinov2.lvd142m", 8


class DataSettings(Settings):
    format: Literal[
        "vqa-v1", "vqa-v2", "vqa-cp-v1", "vqa-cp-v2", "okvqa", "aokvqa", "vqa-x", "vcr",
        "table", "shapes",
    ]  # fmt: skip
    name: str | None = None
    """What results call this dataset; by default its format."""
    path: UserPath | None = None
    images: UserPath | None = None
    """A folder or zip. By default, images are looked for beside the questions."""
    resplit: Literal["changing-priors", "by-image"] | None = None
    test_share: float = Field(1 / 3, gt=0, lt=1)
    """Of all questions, wherever vqalab makes the test split."""
    validation: Literal["ordinary", "changing-priors"] = "ordinary"
    """`changing-priors` also holds whole groups out of train, and makes the choices on those."""
    validation_share: float | None = Field(None, gt=0, le=0.5)
    """Of train's questions. By default a tenth, and at most 8,000."""
    leaderboard: bool = True
    """Also answer an unlabelled test split, if it and its images are there."""
    scenes: int = Field(2000, ge=10, le=1_000_000)
    questions_per_scene: int = Field(8, ge=1, le=20)

    @field_validator("format", mode="before")
    @classmethod
    def _in_any_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _fits_format(self) -> Self:
        if unused := sorted(self.foreign_keys & self.model_fields_set):
            raise ValueError(f"'{unused[0]}' has no effect with format {self.format}")
        if self.format != "shapes" and self.path is None:
            raise ValueError(f"format {self.format} needs a 'path'")
        if self.validation == "changing-priors" and not self.has_changing_priors:
            raise ValueError("validation: changing-priors needs VQA-CP or resplit: changing-priors")
        return self

    @property
    def foreign_keys(self) -> set[str]:
        """The keys that belong to other formats."""
        return {"path", "images"} if self.format == "shapes" else {"scenes", "questions_per_scene"}

    @property
    def label(self) -> str:
        name = self.name or self.format
        return f"{name} (synthetic)" if self.format == "shapes" else name

    @property
    def members(self) -> tuple["DataSettings", ...]:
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
    members: tuple[MixedData, ...]

    @property
    def resplit(self) -> bool:
        return any(member.resplit for member in self.members)

    @property
    def trained(self) -> list[MixedData]:
        return [member for member in self.members if member.is_trained]

    def name_of(self, member: DataSettings) -> str:
        return self.names[self.members.index(member)]

    def as_json(self) -> dict[str, Any]:
        return {name: own.as_json() for name, own in zip(self.names, self.members, strict=True)}


class FeatureSettings(Settings):
    backbone: PathOrHubName = DEFAULT_BACKBONE
    size: int = Field(224, ge=16, le=2048)
    """Images are resized to a square of this side, without cropping."""
    layer: int = -1
    """Which of timm's feature maps to keep; −1 is the last."""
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
