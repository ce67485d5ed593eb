"""Image features: extracted once per image, kept in shards, read memory-mapped."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vqalab.data.images import ImageSet
from vqalab.data.settings import FeatureSettings
from vqalab.store.arrays import MappedRows
from vqalab.store.artefact import Artefact
from vqalab.store.files import File
from vqalab.store.keys import Keyed, key_of
from vqalab.store.ledger import Ledger
from vqalab.store.pretrained import Pretrained
from vqalab.store.stage import Input, Stage
from vqalab.store.workspace import Workspace

_VERSION = 1
_SHARDS_WANTED = 64
_SMALLEST_SHARD, _LARGEST_SHARD = 256, 2048


@dataclass(frozen=True)
class ImageBatch(Keyed):
    """The images of one shard."""

    digests: Sequence[str]
    files: Sequence[File] = ()

    @cached_property
    def key(self) -> str:
        return key_of(self.digests)


@dataclass(frozen=True)
class FeatureReader:
    shards: Sequence[Artefact]

    @cached_property
    def grids(self) -> MappedRows:
        """A float16 array of [regions, channels] for each image."""
        return MappedRows([shard / "features.npy" for shard in self.shards])

    def rows_of(self, digests: Iterable[str]) -> np.ndarray:
        stored = (digest for shard in self.shards for digest in shard.json("images"))
        row_of = {digest: row for row, digest in enumerate(stored)}
        return np.array([row_of[digest] for digest in digests], np.int64)


@dataclass(frozen=True)
class Features(Input):
    """The features of a dataset's images.

    The key covers the backbone alone: a stage's rows say which images it reads, so adding or
    editing other images leaves that stage cached.
    """

    extractor: str
    shards: Sequence[Stage]

    @property
    def key(self) -> str:
        return self.extractor

    @property
    def stages(self) -> Iterable[Stage]:
        return self.shards

    def open(self, workspace: Workspace) -> FeatureReader:
        return FeatureReader([shard.open(workspace) for shard in self.shards])


class FeaturePlanner:
    """Gives each image one shard: one that is stored, one planned earlier, or a new one."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._batches: dict[str, list[ImageBatch]] = {}

    def plan(self, settings: FeatureSettings, images: ImageSet) -> Features:
        workspace = self._ledger.workspace
        backbone = {
            "model": Pretrained.resolve(settings.backbone, workspace),
            "size": settings.size,
            "layer": settings.layer,
        }
        measure = Stage("backbone", "vqalab.data.backbone:measure", backbone)
        image_bytes = 2 * math.prod(self._ledger.compute_here(measure).facts["shape"])
        arguments = backbone | {"precision": settings.precision}
        extractor = key_of([_VERSION, arguments])
        name = f"features/{extractor}"
        if name not in self._batches:
            self._batches[name] = [ImageBatch(a.json("images")) for a in workspace.artefacts(name)]
        shards = [
            Stage(
                name,
                "vqalab.data.backbone:extract",
                arguments | {"images": batch},
                version=_VERSION,
                kind="network",
                shared=True,
                expected_bytes=image_bytes * len(batch.digests),
            )
            for batch in _covering(self._batches[name], images)
        ]
        return Features(extractor, shards)


def _covering(batches: list[ImageBatch], images: ImageSet) -> list[ImageBatch]:
    """Those of `batches` that `images` need, after adding new ones for the images left over."""
    missing = dict(images.files)
    used = [
        b for b in batches if [missing.pop(digest) for digest in b.digests if digest in missing]
    ]
    digests = sorted(missing)
    size = min(max(len(digests) // _SHARDS_WANTED, _SMALLEST_SHARD), _LARGEST_SHARD)
    chunks = (digests[start : start + size] for start in range(0, len(digests), size))
    new = [ImageBatch(chunk, [missing[digest] for digest in chunk]) for chunk in chunks]
    batches += new
    return used + new
