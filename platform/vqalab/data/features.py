"""Image features, which are extracted once per image, kept in shards and read memory-mapped."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vqalab.data.image_refs import ImageRef
from vqalab.data.settings import FeatureSettings
from vqalab.data.shards import ShardPlanner, Shards
from vqalab.store.arrays import MappedRows
from vqalab.store.artefact import Artefact
from vqalab.store.files import File
from vqalab.store.keys import added_later
from vqalab.store.stage import Stage

FEATURES, BOXES = "features.npy", "boxes.npy"


@dataclass(frozen=True)
class FeatureReader:
    """The stored features of some images, as a stage's function receives them."""

    shards: Sequence[Artefact]

    @cached_property
    def grids(self) -> MappedRows:
        """The features, with one row of [regions, channels] for each image."""
        return MappedRows([shard / FEATURES for shard in self.shards])

    def rows_of(self, ids: Iterable[str]) -> np.ndarray:
        """Return each image's row in `grids`."""
        stored = (id for shard in self.shards for id in shard.json("images"))
        row_of = {id: row for row, id in enumerate(stored)}
        return np.array([row_of[id] for id in ids], np.int64)


def plan_features(
    planner: ShardPlanner, settings: FeatureSettings, files: Mapping[str, File]
) -> Shards:
    """Plan a backbone's float16 features of `files`, which are given by digest."""
    backbone = {
        "model": planner.context.snapshot.model(settings.backbone),
        "size": settings.size,
        "layer": settings.layer,
        **added_later("grid", settings.grid, old_value=None),
    }
    measured = planner.context.compute(Stage("backbone", "vqalab.data.backbone:measure", backbone))
    return planner.plan(
        "features",
        "vqalab.data.backbone:extract",
        backbone | {"precision": settings.precision},
        {digest: ImageRef(file, digest) for digest, file in files.items()},
        FeatureReader,
        image_bytes=2 * math.prod(measured.facts["shape"]),
    )
