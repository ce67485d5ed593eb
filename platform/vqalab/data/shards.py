"""Work that is done once for each image and kept in shards, whichever study or split asks."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from PIL import Image

from vqalab.data.image_refs import ImageRef
from vqalab.errors import InputError
from vqalab.store.artefact import Artefact
from vqalab.store.keys import Keyed, key_of
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Input, Stage
from vqalab.store.workspace import Workspace

_TARGET_SHARD_COUNT = 64
_MIN_SHARD_SIZE, _MAX_SHARD_SIZE = 256, 2048


@dataclass(frozen=True)
class ImageBatch(Keyed):
    """The images of one shard. The shard's stage must save `ids` as the JSON file `images`."""

    ids: Sequence[str]
    refs: Sequence[ImageRef] = ()
    """The images to load. A shard that was already stored when it was planned has none."""

    @cached_property
    def key(self) -> str:
        return key_of(self.ids)

    def prepared[Prepared](
        self, prepare: Callable[[Image.Image], Prepared], size: int, threads: int
    ) -> Iterator[list[Prepared]]:
        """Yield the images in lists of `size`, loading and preparing one list ahead in threads."""
        if len(self.refs) != len(self.ids):
            raise InputError("some stored features or objects were deleted; run the study again")

        def submit(start: int) -> Iterator[Prepared]:
            return pool.map(lambda ref: prepare(ref.load()), self.refs[start : start + size])

        with ThreadPoolExecutor(threads) as pool:
            ahead = submit(0)
            for start in range(0, len(self.refs), size):
                current, ahead = ahead, submit(start + size)
                yield list(current)


@dataclass(frozen=True)
class Shards(Input):
    """The results for some images, such as their features, as a stage's argument.

    The key says how the results are made, and not for which images. A stage's rows say which
    images it reads, so adding or editing other images leaves it cached.
    """

    method_key: str
    shards: Sequence[Stage]
    reader: Callable[[Sequence[Artefact]], Any]
    """It turns the shards' artefacts into the object that a stage's function receives."""
    settings: dict[str, Any]
    """The arguments that all shards' stages share, which are all but `images`."""

    @property
    def key(self) -> str:
        return self.method_key

    @property
    def stages(self) -> Iterable[Stage]:
        return self.shards

    def open(self, workspace: Workspace) -> Any:
        return self.reader([shard.open(workspace) for shard in self.shards])


class ShardPlanner:
    """Assigns each image to one shard: one that is stored, one planned earlier, or a new one."""

    def __init__(self, context: PlanContext) -> None:
        self.context = context
        self._batches: dict[str, list[ImageBatch]] = {}

    def plan(
        self,
        title: str,
        function: str,
        arguments: Mapping[str, Any],
        images: Mapping[str, ImageRef],
        reader: Callable[[Sequence[Artefact]], Any],
        *,
        version: int = 1,
        image_bytes: int = 0,
    ) -> Shards:
        """Plan stages that call `function(run, images=batch, **arguments)` and cover `images`.

        `image_bytes` is the expected size of one image's result.
        """
        method_key = key_of([version, arguments])
        name = f"{title}/{method_key}"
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
            for batch in _cover(images, self._batches[name])
        ]
        return Shards(method_key, shards, reader, dict(arguments))


def _cover(images: Mapping[str, ImageRef], batches: list[ImageBatch]) -> list[ImageBatch]:
    """Return the batches that hold `images`, and append to `batches` any new ones that it takes."""
    missing, used = set(images), []
    for batch in batches:
        if not missing.isdisjoint(batch.ids):
            used.append(batch)
            missing.difference_update(batch.ids)
    # Prefer the chunks that a run on an empty workspace plans, as one may be computing them now.
    chunks = [chunk for chunk in _split_evenly(images) if missing.issuperset(chunk)]
    chunks += _split_evenly(missing.difference(*chunks))
    new = [ImageBatch(chunk, [images[id] for id in chunk]) for chunk in chunks]
    batches += new
    return used + new


def _split_evenly(images: Iterable[str]) -> list[list[str]]:
    """Sort the ids, and cut them into chunks of nearly equal size."""
    ids = sorted(images)
    size = min(max(len(ids) // _TARGET_SHARD_COUNT, _MIN_SHARD_SIZE), _MAX_SHARD_SIZE)
    count = math.ceil(len(ids) / size)
    return [ids[len(ids) * n // count : len(ids) * (n + 1) // count] for n in range(count)]
