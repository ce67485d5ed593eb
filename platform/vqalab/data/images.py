"""A dataset's images, each identified by its content."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.store.files import File
from vqalab.store.keys import Keyed, key_of


@dataclass(frozen=True)
class ImageSet(Keyed):
    """A dataset's images. An image is identified by its digest, the hash of its bytes."""

    digests: dict[str, str]
    """Each image's digest, by the name that the questions use for it."""
    files: dict[str, File]
    """Each image's file, by its digest."""

    @classmethod
    def by_name(cls, names: Iterable[str]) -> "ImageSet":
        """Return stand-ins for images that are never read. They tell which questions share one."""
        digests = {name: key_of(["name", name]) for name in names}
        return cls(digests, {digest: File(name) for name, digest in digests.items()})

    @cached_property
    def key(self) -> str:
        return key_of(self.digests)

    def only(self, digests: Container[str]) -> "ImageSet":
        """Return the subset of the images that have these digests."""
        kept = {name: digest for name, digest in self.digests.items() if digest in digests}
        return ImageSet(kept, {digest: self.files[digest] for digest in kept.values()})

    def digests_of(self, names: pa.ChunkedArray) -> pa.Array:
        """Return the digest of each named image, or null for one that is not in the set."""
        rows = pc.index_in(names, pa.array(list(self.digests)))
        return pa.array(list(self.digests.values())).take(rows)
