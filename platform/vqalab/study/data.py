"""A recipe's datasets, read, split and mixed."""

from dataclasses import dataclass
from functools import cache, partial

from vqalab.data.dataset import Dataset, Split
from vqalab.data.mix import mix_parts, own_part
from vqalab.data.parts import TEST, UNLABELLED, Part
from vqalab.data.photos import Photos
from vqalab.data.schema import SCHEMA, WRITTEN_ANSWERS
from vqalab.data.settings import DataSettings, Mix
from vqalab.data.shards import ShardPlanner
from vqalab.store.ledger import Ledger
from vqalab.store.stage import Stage

_COLUMNS = [name for name in (*SCHEMA.names, WRITTEN_ANSWERS) if name not in ("record", "slices")]


@dataclass(frozen=True, eq=False)
class Member:
    """One of a cell's datasets."""

    settings: DataSettings
    split: Split
    """Its own, before any mixing."""
    number: int
    """Among the trained datasets: itself, or the one that it is prompted like."""
    validation: dict[str, Part]
    """By name; the first makes the choices."""
    dataset: Dataset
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
class Data:
    split: Split
    """What a model trains on."""
    members: list[Member]
    photos: Photos


class DataBuilder:
    """Reads each dataset once for all cells."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._planner = ledger, ShardPlanner(ledger)
        self._dataset = cache(partial(Dataset.read, ledger=ledger))
        self._photos = cache(self._new_photos)
        self.build = cache(self._build)

    def _new_photos(self, data: DataSettings | Mix, samples: tuple[Split | None, ...]) -> Photos:
        images = (self._dataset(own).images for own in data.members)
        pairs = zip(images, samples, strict=True)
        return Photos(
            [own.only(split.images) if split else own for own, split in pairs], self._planner
        )

    def _photos_of(self, data: DataSettings | Mix, splits: dict[DataSettings, Split]) -> Photos:
        """A trial run needs the features of its own sample alone."""
        return self._photos(data, tuple(splits[own] if own.limit else None for own in data.members))

    def _build(self, data: DataSettings | Mix, seed: int) -> Data:
        splits = {
            own: self._dataset(own).split(own, seed if own.resplit else 0, self._ledger)
            for own in data.members
        }
        if isinstance(data, Mix):
            return self._mixed(data, splits)
        validation = {part.name: part for part in splits[data].validation}
        member = Member(data, splits[data], 0, validation, self._dataset(data))
        return Data(splits[data], [member], self._photos_of(data, splits))

    def _mixed(self, mix: Mix, splits: dict[DataSettings, Split]) -> Data:
        tests = {own: splits[own].test.select("image") for own in mix.members if own.is_tested}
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
            "images": [self._dataset(own).images for own in mix.members],
        }
        mixed = self._ledger.compute_here(Stage("mix", mix_parts, arguments))
        explained = [own for own in mix.trained if splits[own].train.has_explanations]
        members = []
        for own in mix.members:
            like = (
                mix.members[mix.names.index(own.like)]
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
            members.append(
                Member(own, splits[own], number, validation, self._dataset(own), overlap)
            )
        return Data(Split(mixed), members, self._photos_of(mix, splits))
