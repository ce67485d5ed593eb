"""The pictures that a part's questions show: photos, with VCR's highlights drawn on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from vqalab.data.entities import boxes_file, highlighted, read_boxes
from vqalab.data.image_decoding import decode_image, image_id
from vqalab.data.parts import Part
from vqalab.errors import InputError
from vqalab.store.files import File, digests, file_digest
from vqalab.store.keys import derive_seed, key_of
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Input
from vqalab.store.workspace import Workspace


class ImageRef(NamedTuple):
    file: File
    digest: str
    entities: Sequence[int] = ()
    names: Sequence[str] = ()

    def load(self) -> Image.Image:
        content = self.file.read_bytes()
        if image_id(content, self.file) != self.digest:
            raise InputError(f"{self.file} changed after the run began; run again")
        return highlighted(decode_image(content, self.file), self.file, self.entities, self.names)


@dataclass(frozen=True)
class PartImages(Input):
    ids: Sequence[str]
    """For each of a part's rows. A photo without highlights goes by its digest."""
    by_id: Mapping[str, ImageRef]

    @classmethod
    def of(
        cls, part: Part, files: Mapping[str, File], context: PlanContext, *, highlights: bool
    ) -> "PartImages":
        selected = part.select("image", "entities", "entity_names")
        rows = selected.read().to_pydict()
        shown = [
            ImageRef(files[image], image, *(marks if highlights and marks[0] else ()))
            for image, *marks in zip(*rows.values(), strict=True)
        ]
        marked, boxes = [picture for picture in shown if picture.entities], {}
        if marked:
            read = partial(_boxes_digests, marked, context.workspace)
            is_here = Path(marked[0].file.path).exists()
            boxes = context.snapshot.resolve([], ["boxes", selected], read, is_here=is_here)
        ids = [key_of([*p[1:], boxes[p.digest]]) if p.entities else p.digest for p in shown]
        return cls(ids, dict(zip(ids, shown, strict=True)))

    @cached_property
    def key(self) -> str:
        return key_of(self.ids)

    @property
    def cost_class(self) -> str:
        return f"{len(self.by_id):.0e} pictures"

    def open(self, workspace: Workspace) -> "PartImages":
        return self

    def swapped(self, seed: int) -> "PartImages":
        """With each picture replaced by that of another photo of the same part."""
        by_photo = {picture.digest: id for id, picture in self.by_id.items()}
        if len(by_photo) < 2:
            raise InputError("a random image needs at least two photos in each split")
        place, pool = {photo: n for n, photo in enumerate(by_photo)}, list(by_photo.values())
        other = {
            id: pool[(place[own.digest] + 1 + derive_seed(seed, id) % (len(pool) - 1)) % len(pool)]
            for id, own in self.by_id.items()
        }
        return PartImages([other[id] for id in self.ids], self.by_id)


def _boxes_digests(pictures: Sequence[ImageRef], workspace: Workspace) -> dict[str, str]:
    """Each new or changed file of boxes is checked, so that none fails an epoch in."""
    highest: dict[File, int] = {}
    for picture in pictures:
        highest[picture.file] = max(highest.get(picture.file, 0), *picture.entities)
    image_of = {boxes_file(image): image for image in highest}

    def checked(file: File) -> str:
        read_boxes(image_of[file], [highest[image_of[file]]])
        return file_digest(file)

    results = digests(list(image_of), workspace, "boxes", checked)
    InputError.raise_for([str(result) for result in results if not isinstance(result, str)])
    of_file = dict(zip(highest, map(str, results), strict=True))
    return {picture.digest: of_file[picture.file] for picture in pictures}
