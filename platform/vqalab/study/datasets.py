"""Reading, splitting and mixing the datasets that a recipe names."""

from dataclasses import dataclass, field
from functools import cache, partial

from vqalab.data.dataset import Dataset, Split
from vqalab.data.image_catalog import ImageCatalog
from vqalab.data.mix import dataset_part_name, mix_parts
from vqalab.data.parts import TEST, UNLABELLED, Part
from vqalab.data.schema import SCHEMA, WRITTEN_ANSWERS
from vqalab.data.settings import DataSettings, Mix, MixedData
from vqalab.data.shards import ShardPlanner
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Stage

_MIXED_COLUMNS = [c for c in (*SCHEMA.names, WRITTEN_ANSWERS) if c not in ("record", "slices")]
_Splits = dict[DataSettings, Split]


@dataclass(frozen=True, eq=False)
class CellDataset:
    """One of the datasets that a cell trains or tests on.

    Its groups of parts are dictionaries by the part's name, and are empty if it has no such part.
    """

    settings: DataSettings
    source: Dataset
    split: Split
    """The split of this dataset alone, before any mixing."""
    number: int = 0
    """Its index among the trained datasets, which picks its prompt. A test-only one borrows one."""
    validation: dict[str, Part] = field(default_factory=dict)
    overlap: int = 0
    """How many of its training questions are about images that another dataset holds out."""

    @property
    def choosing(self) -> dict[str, Part]:
        """The first validation part, on which epochs and settings are chosen."""
        return dict(list(self.validation.items())[:1])

    @property
    def tested(self) -> dict[str, Part]:
        """The test part, unless the dataset is only trained on."""
        return {TEST: self.split.test} if self.settings.is_tested else {}

    @property
    def unlabelled(self) -> dict[str, Part]:
        """The part without answers, whose predictions are for a leaderboard."""
        part = self.split.unlabelled
        return {UNLABELLED: part} if part and self.settings.is_tested else {}


@dataclass(frozen=True, eq=False)
class CellData:
    """All the data of a cell: one dataset, or a mix of several."""

    split: Split
    """The split that the model trains on. In a mix, it pools the trained datasets."""
    datasets: list[CellDataset]
    images: ImageCatalog

    @property
    def train(self) -> Part | None:
        """The part to train on, which a study that only tests lacks."""
        return self.split.train if any(d.settings.is_trained for d in self.datasets) else None


class DataBuilder:
    """Builds the data of a study's cells, and reads and splits each dataset only once.

    Its tables also keep `prompt_columns`, so cells whose prompts name others need another builder.
    """

    def __init__(
        self, context: PlanContext, planner: ShardPlanner, prompt_columns: tuple[str, ...]
    ) -> None:
        self._context, self._planner = context, planner
        self._read = cache(partial(Dataset.read, context=context, prompt_columns=prompt_columns))
        self._catalog = cache(self._build_catalog)
        self.build = cache(self._build)

    def _build(self, data: DataSettings | Mix, split_seed: int) -> CellData:
        splits = {}
        for settings in data.datasets:
            seed = split_seed if settings.resplit else 0
            splits[settings] = self._read(settings).split(settings, seed, self._context)
        if isinstance(data, Mix) and data.trained:
            split = self._mix(data, splits)
            datasets = [self._dataset_in_mix(d, data, split, splits) for d in data.datasets]
        else:
            split = splits[data.datasets[0]]
            parts = split.validation if data.datasets[0].is_trained else []
            validation = {part.name: part for part in parts}
            datasets = [
                CellDataset(d, self._read(d), splits[d], validation=validation)
                for d in data.datasets
            ]
        samples = tuple(splits[d] if d.limit else None for d in data.datasets)
        return CellData(split, datasets, self._catalog(data, samples))

    def _build_catalog(
        self, data: DataSettings | Mix, samples: tuple[Split | None, ...]
    ) -> ImageCatalog:
        """List the images to extract features of. With `data.limit`, only the sample's count."""
        image_sets = []
        for settings, sample in zip(data.datasets, samples, strict=True):
            images = self._read(settings).images
            image_sets.append(images.only(sample.images) if sample else images)
        return ImageCatalog(image_sets, self._planner)

    def _mix(self, mix: Mix, splits: _Splits) -> Split:
        """Pool the trained datasets' train and validation parts. `mix_parts` has the rules."""
        tests = {d: splits[d].test.select("image") for d in mix.datasets if d.is_tested}
        trained = []
        for settings in mix.trained:
            parts = (splits[settings].train, *splits[settings].validation)
            rows = {part.name: part.select(*_MIXED_COLUMNS, *part.prompt_columns) for part in parts}
            options = {"upsample": settings.upsample, "overlap": settings.overlap}
            trained.append({"parts": rows, "test": tests.get(settings), **options})
        arguments = {
            "trained": trained,
            "others": [test for settings, test in tests.items() if not settings.is_trained],
            "images": [self._read(settings).images for settings in mix.datasets],
        }
        return Split(self._context.compute(Stage("mix", mix_parts, arguments)))

    def _dataset_in_mix(
        self, settings: DataSettings, mix: Mix, mixed: Split, splits: _Splits
    ) -> CellDataset:
        assert isinstance(settings, MixedData), "it is one of a mix that is trained on"
        source, split = self._read(settings), splits[settings]
        if not settings.is_trained:
            return CellDataset(settings, source, split, _borrowed_number(settings, mix, splits))
        number, facts = mix.trained.index(settings), mixed.artefact.facts
        validation = {}
        for part in split.validation:
            # A part is absent if all its questions were on images that others hold out.
            if (name := dataset_part_name(part.name, number)) in facts["parts"]:
                validation[part.name] = Part(mixed.artefact, name)
        return CellDataset(settings, source, split, number, validation, facts["overlaps"][number])


def _borrowed_number(settings: MixedData, mix: Mix, splits: _Splits) -> int:
    """Return the index of the trained dataset whose prompt a test-only dataset uses.

    That is the one named by `like`, or else the first with explanations, or else the first.
    """
    if settings.like:
        return [mix.name_of(dataset) for dataset in mix.trained].index(settings.like)
    return next((n for n, d in enumerate(mix.trained) if splits[d].train.has_explanations), 0)
