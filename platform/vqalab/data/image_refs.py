"""References to the images that a part's questions are about, with VCR's highlights."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from vqalab.data.entities import boxes_file, draw_highlights, read_boxes
from vqalab.data.image_decoding import decode_image, image_id
from vqalab.data.parts import Part
from vqalab.errors import InputError
from vqalab.store.files import File, digests, file_digest
from vqalab.store.keys import derive_seed, key_of
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Input
from vqalab.store.workspace import Workspace


class ImageRef(NamedTuple):
    """An image that has not been loaded yet, and the VCR objects to highlight in it."""

    file: File
    digest: str
    entities: Sequence[int] = ()
    names: Sequence[str] = ()

    def load(self) -> Image.Image:
        """Decode and highlight the image. Raise an `InputError` if its file has changed."""
        content = self.file.read_bytes()
        if image_id(content, self.file) != self.digest:
            raise InputError(f"{self.file} changed after the run began; run again")
        image = decode_image(content, self.file)
        return draw_highlights(image, self.file, self.entities, self.names)


@dataclass(frozen=True)
class PartImages(Input):
    """The image of each of a part's questions, as a stage's argument."""

    ids: Sequence[str]
    """An id for each row: its image's digest, or with highlights a hash that covers those too."""
    by_id: Mapping[str, ImageRef]

    @classmethod
    def of(
        cls, part: Part, files: Mapping[str, File], context: PlanContext, *, highlights: bool
    ) -> "PartImages":
        """Return the images of `part`, whose `files` are given by digest."""
        rows = part.select("image", "entities", "entity_names")
        images = []
        for digest, entities, names in zip(*rows.read().to_pydict().values(), strict=True):
            drawn = (entities, names) if highlights and entities else ()
            images.append(ImageRef(files[digest], digest, *drawn))
        boxes = {}
        if highlighted := [image for image in images if image.entities]:
            hash_boxes = partial(_hash_box_files, highlighted, context.workspace)
            is_here = Path(highlighted[0].file.path).exists()
            boxes = context.snapshot.resolve([], ["boxes", rows], hash_boxes, is_here=is_here)
        ids = [
            key_of([digest, entities, names, boxes[digest]]) if entities else digest
            for _, digest, entities, names in images
        ]
        return cls(ids, dict(zip(ids, images, strict=True)))

    @cached_property
    def key(self) -> str:
        return key_of(self.ids)

    @property
    def cost_class(self) -> str:
        return f"{len(self.by_id):.0e} pictures"  # Manifests store a hash of this wording.

    def open(self, workspace: Workspace) -> "PartImages":
        return self

    def swapped(self, seed: int) -> "PartImages":
        """Return a copy in which each image is replaced by a random other image of the part."""
        id_by_digest = {image.digest: id for id, image in self.by_id.items()}
        if len(id_by_digest) < 2:
            raise InputError("model.test_image: random needs at least two images in each split")
        pool = list(id_by_digest.values())
        position = {digest: index for index, digest in enumerate(id_by_digest)}
        replacement = {}
        for id, image in self.by_id.items():
            offset = 1 + derive_seed(seed, id) % (len(pool) - 1)
            replacement[id] = pool[(position[image.digest] + offset) % len(pool)]
        return PartImages([replacement[id] for id in self.ids], self.by_id)


def _hash_box_files(images: Sequence[ImageRef], workspace: Workspace) -> dict[str, str]:
    """Return the digest of each image's file of boxes, by the image's digest.

    Each new or changed file is checked too, so that none fails an epoch in.
    """
    entities_of: dict[File, list[int]] = defaultdict(list)
    for image in images:
        entities_of[image.file] += image.entities
    image_of = {boxes_file(file): file for file in entities_of}

    def check_and_hash(file: File) -> str:
        read_boxes(image_of[file], entities_of[image_of[file]])
        return file_digest(file)

    results = digests(list(image_of), workspace, "boxes", check_and_hash)
    InputError.raise_for([str(result) for result in results if not isinstance(result, str)])
    digest_of = dict(zip(entities_of, map(str, results), strict=True))
    return {image.digest: digest_of[image.file] for image in images}
