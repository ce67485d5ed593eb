"""The complete, checked settings of one model on one dataset."""

from dataclasses import dataclass
from typing import Any

from vqalab.data.settings import DataSettings, FeatureSettings, Mix, MixedData
from vqalab.decoding.settings import DecodeSettings, Task
from vqalab.errors import nearest_hint
from vqalab.metrics.settings import ScoreSettings
from vqalab.models.family import Family
from vqalab.models.registry import FAMILIES, ImportedCode, find_family
from vqalab.settings import folder_of
from vqalab.study.document import Document
from vqalab.study.validation import Checker, fields_at
from vqalab.training.settings import TrainSettings

BLOCKS = ("data", "features", "model", "train", "decode", "score")


@dataclass(frozen=True)
class Recipe:
    document: Document
    family: str
    data: DataSettings | Mix
    features: FeatureSettings
    model: Family
    decode: DecodeSettings
    score: ScoreSettings
    train: dict[str, TrainSettings]
    """For each of the model's trained stages."""

    @property
    def decoded_tasks(self) -> list[Task]:
        return [task for route in self.model.routes(self.decode.named_tasks) for task in route]

    def offers(self, key: str) -> bool:
        """Whether the dotted `key` is one of this recipe's settings."""
        *path, name = key.split(".")
        is_idle = any(f"{key}.".startswith(f"{idle}.") for idle in self.model.idle_keys())
        return name in self.keys_at(path) and not is_idle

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
        if block == "decode":
            return self._decode_keys(rest)
        if block == "data" and isinstance(self.data, Mix):
            is_member = len(rest) == 1 and rest[0] in self.data.names
            return list(MixedData.model_fields if is_member else () if rest else self.data.names)
        if block == "data" and rest == ["where"]:
            return list(self.data.datasets[0].where)
        kind = type(getattr(self, block))
        if rest and not self.offers(".".join(path)):
            return []
        return fields_at(kind, rest) + (["family"] if path == ["model"] else [])

    def _decode_keys(self, path: list[str]) -> list[str]:
        """Of the tasks that it decodes, those that all their strategies read."""
        if not path:
            return [*self.decoded_tasks, *["choose_by"] * bool(self.decoded_tasks)]
        sweeps = [self.decode.of(task) for task in self.decoded_tasks if [task] == path]
        return [key for own in sweeps for key in own[0].given if all(key in s.given for s in own)]

    def as_json(self) -> dict[str, Any]:
        decode = {task: [own.given for own in self.decode.of(task)] for task in self.decoded_tasks}
        return ({"decode": decode} if decode else {}) | {
            "data": self.data.as_json(),
            "features": self.features.model_dump(mode="json"),
            "model": {"family": self.family, **self.model.model_dump(mode="json")},
            "score": self.score.model_dump(mode="json"),
            "train": {name: stage.model_dump(mode="json") for name, stage in self.train.items()},
        }


class RecipeReader:
    """Reads the recipes of one study, importing each user's family once."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.user_code: ImportedCode = {}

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
            data=_data(checker),
            features=checker.validate(FeatureSettings, document.get("features"), ["features"]),
            model=model,
            decode=checker.validate(DecodeSettings, document.get("decode"), ["decode"]),
            score=checker.validate(ScoreSettings, document.get("score"), ["score"]),
            train=_train(checker, model),
        )

    def _model(self, checker: Checker) -> tuple[str, Family]:
        values = dict(checker.mapping(["model"], checker.document["model"]))
        name = values.pop("family", None)
        if not isinstance(name, str):
            cause = f"needs a 'family', one of {', '.join(FAMILIES)}"
            if values:
                cause += f". To change one value of another block, write model.{next(iter(values))}"
            raise checker.error(["model"], cause)
        try:
            family = find_family(str(name), folder_of(name), self.user_code)
        except ValueError as error:
            raise checker.error(["model", "family"], str(error)) from None
        return str(name), checker.validate(family, values, ["model"])


def stage_blocks(document: Document) -> Document:
    """The entries of `train` that address one stage."""
    block = document.get("train") or {}
    return {
        name: values
        for name, values in block.items()
        if isinstance(values, dict) and name not in TrainSettings.model_fields
    }


def _data(checker: Checker) -> DataSettings | Mix:
    block = checker.mapping(["data"], checker.document["data"])
    given = {name: values for name, values in block.items() if isinstance(values, dict)}
    if "format" in block or not given:
        return checker.validate(DataSettings, block, ["data"])
    members = {}
    for name, values in block.items():
        if values is not None:  # which is how a variant leaves a dataset out
            values = {"name": name} | checker.mapping(["data", name], values)
            members[str(name)] = checker.validate(MixedData, values, ["data", name])
    mix = Mix(tuple(members), tuple(members.values()))
    trained = [name for name, member in members.items() if member.is_trained]
    if not trained or not any(member.is_tested for member in mix.datasets):
        raise checker.error(["data"], "one dataset must be trained on, and one tested on")
    if len({member.name for member in mix.datasets}) < len(members):
        raise checker.error(["data"], "two datasets have the same name")
    for name, member in members.items():
        if member.like not in (None, *trained):
            hint = nearest_hint(member.like or "", trained)
            raise checker.error(["data", name, "like"], f"not a trained dataset; {hint}")
    return mix


def _train(checker: Checker, model: Family) -> dict[str, TrainSettings]:
    stages = model.trained_stages()
    block = checker.mapping(["train"], checker.document.get("train"))
    own = stage_blocks(checker.document)
    own |= {name: checker.mapping(["train", name], block[name]) for name in stages if name in block}
    common = {name: value for name, value in block.items() if name not in own}
    common = model.train_defaults() | common
    default = checker.validate(TrainSettings, common, ["train"], also_valid=stages)
    specific = {
        name: checker.validate(TrainSettings, common | values, ["train", name])
        for name, values in own.items()
    }
    return {name: specific.get(name, default) for name in stages}
