"""The complete, checked settings of one model on one dataset."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqalab.data.settings import DataSettings, FeatureSettings
from vqalab.metrics.settings import ScoreSettings
from vqalab.models.families import FAMILIES, find_family
from vqalab.models.family import Family
from vqalab.settings import folder_of
from vqalab.study.document import Document
from vqalab.study.validation import Checker, fields_at
from vqalab.training.settings import TrainSettings

BLOCKS = ("data", "features", "model", "train", "score")


@dataclass(frozen=True)
class Recipe:
    document: Document
    family: str
    data: DataSettings
    features: FeatureSettings
    model: Family
    score: ScoreSettings
    train: dict[str, TrainSettings]
    """For each of the model's trained stages."""

    def offers(self, key: str) -> bool:
        """Whether the dotted `key` is one of this recipe's settings."""
        *path, name = key.split(".")
        return name in self.keys_at(path)

    def keys_at(self, path: list[str]) -> list[str]:
        if not path:
            return list(BLOCKS)
        block, *rest = path
        if block == "train":
            if rest:
                return list(TrainSettings.model_fields) if ".".join(rest) in self.train else []
            return [*TrainSettings.model_fields, *self.train]
        if block not in BLOCKS:
            return []
        kind = type(getattr(self, block))
        if rest and not self.offers(".".join(path)):
            return []
        return fields_at(kind, rest) + (["family"] if path == ["model"] else [])

    def as_json(self) -> dict[str, Any]:
        return {
            "data": self.data.model_dump(mode="json", exclude=self.data.foreign_keys),
            "features": self.features.model_dump(mode="json"),
            "model": {"family": self.family, **self.model.model_dump(mode="json")},
            "score": self.score.model_dump(mode="json"),
            "train": {name: stage.model_dump(mode="json") for name, stage in self.train.items()},
        }


class RecipeReader:
    """Reads the recipes of one study, importing each user's family once."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._families: dict[tuple[str, Path], type[Family]] = {}

    def read(self, document: Document) -> Recipe:
        checker = Checker(document, self.source)
        for key in document:
            if key not in BLOCKS:
                raise checker.unknown([key], [*BLOCKS, "label"])
        for key in ("data", "model"):
            if key not in document:
                raise checker.error([], f"'{key}' is missing")
        family, model = self._model(checker)
        return Recipe(
            document=document,
            family=family,
            data=checker.validate(DataSettings, document["data"], ["data"]),
            features=checker.validate(FeatureSettings, document.get("features"), ["features"]),
            model=model,
            score=checker.validate(ScoreSettings, document.get("score"), ["score"]),
            train=_train(checker, model.trained_stages()),
        )

    def _model(self, checker: Checker) -> tuple[str, Family]:
        values = dict(checker.mapping(["model"], checker.document["model"]))
        name = values.pop("family", None)
        if not isinstance(name, str):
            raise checker.error(["model"], f"needs a 'family', such as {' or '.join(FAMILIES)}")
        source = (str(name), folder_of(name))
        if source not in self._families:
            try:
                self._families[source] = find_family(*source)
            except ValueError as error:
                raise checker.error(["model", "family"], str(error)) from None
        return str(name), checker.validate(self._families[source], values, ["model"])


def stage_blocks(document: Document) -> Document:
    """The entries of `train` that address one stage."""
    block = document.get("train") or {}
    return {
        name: values
        for name, values in block.items()
        if isinstance(values, dict) and name not in TrainSettings.model_fields
    }


def _train(checker: Checker, stages: tuple[str, ...]) -> dict[str, TrainSettings]:
    block = checker.mapping(["train"], checker.document.get("train"))
    own = stage_blocks(checker.document)
    own |= {name: checker.mapping(["train", name], block[name]) for name in stages if name in block}
    common = {name: value for name, value in block.items() if name not in own}
    default = checker.validate(TrainSettings, common, ["train"], also_valid=stages)
    specific = {
        name: checker.validate(TrainSettings, common | values, ["train", name])
        for name, values in own.items()
    }
    return {name: specific.get(name, default) for name in stages}
