"""Recipes: the complete, checked settings of one model on its data."""

from dataclasses import dataclass
from typing import Any

from vqalab.data.settings import DataSettings, FeatureSettings, Mix, MixedData
from vqalab.decoding.settings import DecodeSettings, Task
from vqalab.errors import nearest_hint
from vqalab.metrics.settings import ScoreSettings
from vqalab.models.family import Family
from vqalab.models.registry import FAMILIES, ImportedCode, find_family
from vqalab.settings import folder_of
from vqalab.store.user_code import UserCode, is_builtin
from vqalab.study.document import Document, is_within
from vqalab.study.validation import BlockChecker, fields_at
from vqalab.training.settings import TrainSettings

BLOCKS = ("data", "features", "model", "train", "decode", "score")
"""The keys of a study file that set up one model. `StudySchema` has all the others."""


@dataclass(frozen=True)
class Recipe:
    """All that is needed to train and score one model, apart from the seeds."""

    checker: BlockChecker
    """It holds the document that the recipe was read from, so errors can name their line."""
    family: str
    data: DataSettings | Mix
    features: FeatureSettings
    model: Family
    decode: DecodeSettings
    score: ScoreSettings
    train: dict[str, TrainSettings]
    """The settings of each stage that the model trains, by the stage's name."""
    code: UserCode | None
    """The modules of a user's own family."""

    @property
    def decoded_tasks(self) -> list[Task]:
        return [task for route in self.model.routes(self.decode.named_tasks) for task in route]

    def has_setting(self, key: str) -> bool:
        """Whether the dotted `key` names a setting that exists here, and that the model reads."""
        *path, name = key.split(".")
        return name in self.keys_at(path) and not is_within(key, self.model.idle_keys())

    def keys_at(self, path: list[str]) -> list[str]:
        """Return the keys that may be written inside the block at `path`."""
        if not path:
            return list(BLOCKS)
        block, *rest = path
        if path == ["train"]:
            return [*TrainSettings.model_fields, *self.train]
        if block == "train":
            return list(TrainSettings.model_fields) if ".".join(rest) in self.train else []
        if block == "decode":
            return self._decode_keys(rest)
        if block == "data" and isinstance(self.data, Mix):
            if not rest:
                return list(self.data.names)
            is_dataset = len(rest) == 1 and rest[0] in self.data.names
            return list(MixedData.model_fields) if is_dataset else []
        if path == ["data", "where"]:
            return list(self.data.datasets[0].where)
        if block not in BLOCKS or (rest and not self.has_setting(".".join(path))):
            return []
        keys = fields_at(type(getattr(self, block)), rest)
        return [*keys, "family"] if path == ["model"] else keys

    def _decode_keys(self, path: list[str]) -> list[str]:
        """Return the decoded tasks or, inside a task, the keys that all its strategies read."""
        tasks = self.decoded_tasks
        if tasks and not path:
            return [*tasks, "choose_by"]
        for task in tasks:
            if path == [task]:
                first, *others = self.decode.of(task)
                return [key for key in first.given if all(key in other.given for other in others)]
        return []

    def as_json(self) -> dict[str, Any]:
        blocks = {
            "data": self.data.as_json(),
            "features": self.features.model_dump(mode="json"),
            "model": {"family": self.family, **self.model.model_dump(mode="json")},
            "score": self.score.model_dump(mode="json"),
            "train": {name: stage.model_dump(mode="json") for name, stage in self.train.items()},
        }
        decode = {task: [s.given for s in self.decode.of(task)] for task in self.decoded_tasks}
        return {"decode": decode, **blocks} if decode else blocks


class RecipeReader:
    """Reads the recipes of one study, and imports each user's family only once."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.user_code: ImportedCode = {}

    def read(self, document: Document) -> Recipe:
        """Check a document that holds only `BLOCKS`, and return its recipe."""
        checker = BlockChecker(document, self.source)
        for key in document:
            if key not in BLOCKS:
                raise checker.unknown_key([key], [*BLOCKS, "label"])
        for key in ("data", "model"):
            if key not in document:
                raise checker.error([], f"'{key}' is missing")
        family, model, code = self._read_model(checker)
        return Recipe(
            checker=checker,
            family=family,
            data=_read_data(checker),
            features=checker.validate(FeatureSettings, document.get("features"), ["features"]),
            model=model,
            decode=checker.validate(DecodeSettings, document.get("decode"), ["decode"]),
            score=checker.validate(ScoreSettings, document.get("score"), ["score"]),
            train=_read_train(checker, model),
            code=code,
        )

    def _read_model(self, checker: BlockChecker) -> tuple[str, Family, UserCode | None]:
        values = dict(checker.as_mapping(["model"], checker.document["model"]))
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
        source = name.partition(":")[0], folder_of(name)
        code = None if is_builtin(family.__module__) else self.user_code[source]
        return str(name), checker.validate(family, values, ["model"]), code


def stage_blocks(document: Document) -> Document:
    """Return the blocks inside `train` that apply to one stage, such as `train.vcc`."""
    return {
        name: values
        for name, values in (document.get("train") or {}).items()
        if isinstance(values, dict) and name not in TrainSettings.model_fields
    }


def _read_data(checker: BlockChecker) -> DataSettings | Mix:
    """Read the `data` block, which describes one dataset or else maps names to datasets."""
    block = checker.as_mapping(["data"], checker.document["data"])
    if "format" in block or not any(isinstance(value, dict) for value in block.values()):
        return checker.validate(DataSettings, block, ["data"])
    datasets = {}
    for name, values in block.items():
        if values is not None:  # A variant leaves a dataset out by setting it to null.
            values = {"name": name} | checker.as_mapping(["data", name], values)
            datasets[str(name)] = checker.validate(MixedData, values, ["data", name])
    trained = [name for name, dataset in datasets.items() if dataset.is_trained]
    if not any(dataset.is_tested for dataset in datasets.values()):
        raise checker.error(["data"], "one dataset must be tested on")
    if len({dataset.name for dataset in datasets.values()}) < len(datasets):
        raise checker.error(["data"], "two datasets have the same name")
    for name, dataset in datasets.items():
        if dataset.like is not None and dataset.like not in trained:
            hint = nearest_hint(dataset.like, trained)
            raise checker.error(["data", name, "like"], f"not a trained dataset; {hint}")
    return Mix(tuple(datasets), tuple(datasets.values()))


def _read_train(checker: BlockChecker, model: Family) -> dict[str, TrainSettings]:
    """Read each stage's settings: the family's defaults, then `train`, then the stage's block."""
    stages = model.trained_stages()
    block = checker.as_mapping(["train"], checker.document.get("train"))
    by_stage = stage_blocks(checker.document)
    for name in stages:
        if name in block:
            by_stage[name] = checker.as_mapping(["train", name], block[name])
    common = model.train_defaults() | {key: block[key] for key in block if key not in by_stage}
    default = checker.validate(TrainSettings, common, ["train"], also_valid=stages)
    specific = {
        name: checker.validate(TrainSettings, common | values, ["train", name])
        for name, values in by_stage.items()
    }
    return {name: specific.get(name, default) for name in stages}
