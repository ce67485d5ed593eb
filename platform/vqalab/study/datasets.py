"""A recipe's datasets, read, split and mixed."""

from dataclasses import dataclass
from functools import cache, partial

from vqalab.data.dataset import Dataset, Split
from vqalab.data.image_catalog import ImageCatalog
from vqalab.data.mix import mix_parts, own_part
from vqalab.data.parts import TEST, UNLABELLED, Part
from vqalab.data.schema import SCHEMA, WRITTEN_ANSWERS
from vqalab.data.settings import DataSettings, Mix
from vqalab.data.shards import ShardPlanner
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Stage

_COLUMNS = [name for name in (*SCHEMA.names, WRITTEN_ANSWERS) if name not in ("record", "slices")]


@dataclass(frozen=True, eq=False)
class CellDataset:
    """One of a cell's datasets."""

    settings: DataSettings
    split: Split
    """Its own, before any mixing."""
    number: int
    """Among the trained datasets: itself, or the one that it is prompted like."""
    validation: dict[str, Part]
    """By name; the first makes the choices."""
    source: Dataset
    overlap: int = 0
    """How many of its training questions are on photos that another dataset holds out."""

    @property
    def choosing(self) -> dict[str, Part]:
        return dict(list(self.validation.items())[:1])

    @property
    def tested(self) -> dict[str, Part]:
        return {TEST: self.split.test} if self.settings.is_tested else {}

    @property
    def unlabelled(self) -> dict[str, Part]:
        part = self.split.unlabelled
        return {UNLABELLED: part} if part and self.settings.is_tested else {}


@dataclass(frozen=True, eq=False)
class CellData:
    split: Split
    """What a model trains on."""
    datasets: list[CellDataset]
    images: ImageCatalog


class DataBuilder:
    """Reads each dataset once for all cells."""

    def __init__(self, context: PlanContext) -> None:
        self._context, self._planner = context, ShardPlanner(context)
        self._dataset = cache(partial(Dataset.read, context=context))
        self._photos = cache(self._new_photos)
        self.build = cache(self._build)

    def _new_photos(
        self, data: DataSettings | Mix, samples: tuple[Split | None, ...]
    ) -> ImageCatalog:
        images = (self._dataset(own).images for own in data.datasets)
        pairs = zip(images, samples, strict=True)
        return ImageCatalog(
            [own.only(split.images) if split else own for own, split in pairs], self._planner
        )

    def _photos_of(
        self, data: DataSettings | Mix, splits: dict[DataSettings, Split]
    ) -> ImageCatalog:
        """A trial run needs the features of its own sample alone."""
        return self._photos(
            data, tuple(splits[own] if own.limit else None for own in data.datasets)
        )

    def _build(self, data: DataSettings | Mix, seed: int) -> CellData:
        splits = {
            own: self._dataset(own).split(own, seed if own.resplit else 0, self._context)
            for own in data.datasets
        }
        if isinstance(data, Mix):
            return self._mixed(data, splits)
        validation = {part.name: part for part in splits[data].validation}
        dataset = CellDataset(data, splits[data], 0, validation, self._dataset(data))
        return CellData(splits[data], [dataset], self._photos_of(data, splits))

    def _mixed(self, mix: Mix, splits: dict[DataSettings, Split]) -> CellData:
        tests = {own: splits[own].test.select("image") for own in mix.datasets if own.is_tested}
        trained = [
            {
                "parts": {
                    part.name: part.select(*_COLUMNS)
                    for part in (splits[own].train, *splits[own].validation)
                },
                "test": tests.get(own),
                "upsample": own.upsample,
                "overlap": own.overlap,
            }
            for own in mix.trained
        ]
        arguments = {
            "trained": trained,
            "others": [rows for own, rows in tests.items() if not own.is_trained],
            "images": [self._dataset(own).images for own in mix.datasets],
        }
        mixed = self._context.compute(Stage("mix", mix_parts, arguments))
        explained = [own for own in mix.trained if splits[own].train.has_explanations]
        datasets = []
        for own in mix.datasets:
            like = (
                mix.datasets[mix.names.index(own.like)]
                if own.like
                else [*explained, *mix.trained][0]
            )
            number = mix.trained.index(own if own.is_trained else like)
            names = [part.name for part in splits[own].validation if own.is_trained]
            shares = {name: Part(mixed, own_part(name, number)) for name in names}
            validation = {
                n: part for n, part in shares.items() if part.name in mixed.facts["parts"]
            }
            overlap = mixed.facts["overlaps"][number] * own.is_trained
            datasets.append(
                CellDataset(own, splits[own], number, validation, self._dataset(own), overlap)
            )
        return CellData(Split(mixed), datasets, self._photos_of(mix, splits))
