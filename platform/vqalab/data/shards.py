"""Work that is done once for each image and kept in shards, whichever study or split asks."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from PIL import Image

from vqalab.data.image_refs import ImageRef
from vqalab.errors import InputError
from vqalab.store.artefact import Artefact
from vqalab.store.keys import Keyed, key_of
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Input, Stage
from vqalab.store.workspace import Workspace

_SHARDS_WANTED = 64
_SMALLEST_SHARD, _LARGEST_SHARD = 256, 2048
_Prepared = TypeVar("_Prepared")


@dataclass(frozen=True)
class ImageBatch(Keyed):
    """The images of one shard. Its stage saves `ids` as `images`."""

    ids: Sequence[str]
    pictures: Sequence[ImageRef] = ()

    @cached_property
    def key(self) -> str:
        return key_of(self.ids)

    def prepared(
        self, prepare: Callable[[Image.Image], _Prepared], size: int, threads: int
    ) -> Iterator[list[_Prepared]]:
        """In lists of `size`, decoded one list ahead of the caller."""
        if len(self.pictures) != len(self.ids):  # it was planned as one that is stored
            raise InputError("some stored features or objects were deleted; run the study again")

        def submit(start: int) -> Iterator[_Prepared]:
            return pool.map(lambda own: prepare(own.load()), self.pictures[start : start + size])

        with ThreadPoolExecutor(threads) as pool:
            ahead = submit(0)
            for start in range(0, len(self.pictures), size):
                current, ahead = ahead, submit(start + size)
                yield list(current)


@dataclass(frozen=True)
class Shards(Input):
    """The key covers the method alone.

    A stage's rows say which images it reads, so adding or editing others leaves it cached.
    """

    method: str
    shards: Sequence[Stage]
    reader: Callable[[Sequence[Artefact]], Any]

    @property
    def key(self) -> str:
        return self.method

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that its stages share."""
        return {name: own for name, own in self.shards[0].arguments.items() if name != "images"}

    @property
    def stages(self) -> Iterable[Stage]:
        return self.shards

    def open(self, workspace: Workspace) -> Any:
        return self.reader([shard.open(workspace) for shard in self.shards])


class ShardPlanner:
    """Gives each image one shard: one that is stored, one planned earlier, or a new one."""

    def __init__(self, context: PlanContext) -> None:
        self.context = context
        self._batches: dict[str, list[ImageBatch]] = {}

    def plan(
        self,
        title: str,
        function: str,
        arguments: Mapping[str, Any],
        pictures: Mapping[str, ImageRef],
        reader: Callable[[Sequence[Artefact]], Any],
        *,
        version: int = 1,
        image_bytes: int = 0,
    ) -> Shards:
        """Stages that call `function(run, images, **arguments)`, and together cover `pictures`."""
        method = key_of([version, arguments])
        name = f"{title}/{method}"
        if name not in self._batches:
            stored = self.context.workspace.artefacts(name)
            self._batches[name] = [ImageBatch(shard.json("images")) for shard in stored]
        shards = [
            Stage(
                name,
                function,
                {**arguments, "images": batch},
                version=version,
                kind="network",
                shared=True,
                expected_bytes=image_bytes * len(batch.ids),
            )
            for batch in _covering(self._batches[name], pictures)
        ]
        return Shards(method, shards, reader)


def _covering(batches: list[ImageBatch], pictures: Mapping[str, ImageRef]) -> list[ImageBatch]:
    """Those of `batches` that `pictures` need, after adding new ones for those left over."""
    missing = dict(pictures)
    used = [batch for batch in batches if [missing.pop(id) for id in batch.ids if id in missing]]
    # First those that a run on an empty workspace plans, which another may be computing now.
    whole = [chunk for chunk in _chunks(pictures) if all(id in missing for id in chunk)]
    chunks = [*whole, *_chunks(missing.keys() - {id for chunk in whole for id in chunk})]
    new = [ImageBatch(chunk, [missing[id] for id in chunk]) for chunk in chunks]
    batches += new
    return used + new


def _chunks(images: Iterable[str]) -> list[list[str]]:
    ids = sorted(images)
    size = min(max(len(ids) // _SHARDS_WANTED, _SMALLEST_SHARD), _LARGEST_SHARD)
    count = math.ceil(len(ids) / size)
    return [ids[len(ids) * n // count : len(ids) * (n + 1) // count] for n in range(count)]
