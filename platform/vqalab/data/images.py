"""A dataset's images, each checked and known by its content."""

from collections.abc import Collection, Container
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.image_decoding import decode_image, image_id
from vqalab.data.locators import Locator, is_here
from vqalab.errors import shortened
from vqalab.store.files import File, digests
from vqalab.store.keys import Keyed, key_of
from vqalab.store.workspace import Workspace


@dataclass(frozen=True)
class ImageSet(Keyed):
    """A dataset's images. An image's identity is the hash of its bytes."""

    digests: dict[str, str]
    """By the name that the questions use."""
    files: dict[str, File]
    """By digest."""

    @classmethod
    def check(
        cls,
        questions: pa.Table,
        root: Path,
        locate: Locator,
        workspace: Workspace | None,
        problems: list[str],
        earlier: "ImageSet | None" = None,
    ) -> "ImageSet":
        """Hash and test-decode every new or changed image. Each bad one is added to `problems`.

        One that is absent here is taken as `earlier` has it.
        """
        names = pc.unique(questions["image"]).to_pylist()
        known = earlier.digests if earlier else {}
        recalled = {n: known[n] for n in names if n in known and not is_here(locate(n))}
        located = {name: file for name in names if name not in recalled and (file := locate(name))}
        results = digests(list(located.values()), workspace, f"image ids {root}", _checked_id)
        outcomes = dict(zip(located, results, strict=True))
        good = {name: result for name, result in outcomes.items() if isinstance(result, str)}
        if bad := [name for name in names if name not in good and name not in recalled]:
            first_rows = pc.index_in(pa.array(bad), questions["image"].combine_chunks())
            records = questions["record"].take(first_rows).to_pylist()
            problems += [
                f"{record}: image {outcomes.get(name, f'{shortened(name)} is not in {root}')}"
                for record, name in zip(records, bad, strict=True)
            ]
        files = {digest: earlier.files[digest] for digest in recalled.values()} if earlier else {}
        return cls(
            recalled | good, files | {digest: located[name] for name, digest in good.items()}
        )

    @cached_property
    def key(self) -> str:
        return key_of(self.digests)

    def only(self, digests: Collection[str]) -> "ImageSet":
        names = {name: digest for name, digest in self.digests.items() if digest in digests}
        return ImageSet(names, {digest: self.files[digest] for digest in names.values()})

    def digests_of(self, names: pa.ChunkedArray) -> pa.Array:
        rows = pc.index_in(names, pa.array(list(self.digests)))
        return pa.array(list(self.digests.values())).take(rows)


def with_images_at_hand(
    questions: pa.Table, locate: Locator, known: Container[str] = ()
) -> pa.Table:
    """Without the unlabelled questions if any lacks its image: those photos come separately."""
    labelled = pc.not_equal(questions["answer"], "")
    names = pc.unique(questions["image"].filter(pc.invert(labelled))).to_pylist()
    at_hand = all(name in known or is_here(locate(name)) for name in names)
    return questions if at_hand else questions.filter(labelled)


def _checked_id(file: File) -> str:
    content = file.read_bytes()
    decode_image(content, file, as_thumbnail=True)
    return image_id(content, file)
