"""Names and highlights for the objects that VCR's text points at.

A person's name follows the object's number, and its colour the name, throughout the dataset.
"""

import colorsys
from collections.abc import Sequence

import msgspec
from PIL import Image, ImageDraw

from vqalab.data.formats.typed import decoded
from vqalab.errors import InputError
from vqalab.store.files import File

# Names in use for any gender, so that none contradicts a pronoun.
_NAMES = (
    "Alex", "Sam", "Riley", "Jordan", "Casey", "Taylor", "Morgan", "Jamie", "Robin", "Quinn",
    "Avery", "Charlie", "Dana", "Drew", "Eden", "Emerson", "Finley", "Frankie", "Harper", "Hayden",
    "Jackie", "Jesse", "Jody", "Kai", "Kelly", "Kendall", "Kerry", "Kim", "Lee", "Leslie", "Logan",
    "Lou", "Micah", "Noel", "Parker", "Pat", "Peyton", "Reese", "Remy", "Rowan", "Sasha", "Shannon",
    "Shawn", "Sidney", "Skyler", "Stevie", "Terry", "Toni", "Tracy", "Val", "Ariel", "Bailey",
    "Blair", "Cameron", "Corey", "Dakota", "Devon", "Ellis", "Jules", "Lane", "Marley", "Nico",
    "Rory", "Shay",
)  # fmt: skip
_OBJECT_COLOUR = (145, 145, 145)
_GOLDEN_TURN = 0.381966  # keeps the hues of neighbouring numbers far apart
_FILL_OPACITY, _OUTLINE_PIXELS = 38, 7


class Boxes(msgspec.Struct):
    boxes: list[tuple[float, float, float, float, float]]


def entity_name(index: int, objects: Sequence[str]) -> str:
    return _NAMES[index % len(_NAMES)] if objects[index] == "person" else objects[index]


def entity_colour(name: str) -> tuple[int, ...]:
    if name not in _NAMES:
        return _OBJECT_COLOUR
    hue = _NAMES.index(name) * _GOLDEN_TURN % 1
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 1, 1))


def boxes_file(image: File) -> File:
    """The JSON file beside a VCR image."""
    own = (image.member or image.path).rpartition(".")[0] + ".json"
    return image._replace(member=own) if image.member else File(own)


def read_boxes(image: File, entities: Sequence[int]) -> Boxes:
    file = boxes_file(image)
    metadata = decoded(file, Boxes)
    if max(entities, default=-1) >= len(metadata.boxes):
        raise InputError(f"{file}: has no box for object {max(entities)}")
    return metadata


def highlighted(
    image: Image.Image, file: File, entities: Sequence[int], names: Sequence[str]
) -> Image.Image:
    """`image`, which was read from `file`, with a tinted box around each of `entities`."""
    if not entities:
        return image
    metadata, image = read_boxes(file, entities), image.copy()
    draw = ImageDraw.Draw(image, "RGBA")
    for index, name in zip(entities, names, strict=True):
        left, top, right, bottom, _ = metadata.boxes[index]
        box = (left, top, max(left, right), max(top, bottom))
        colour = entity_colour(name)
        draw.rectangle(box, (*colour, _FILL_OPACITY), colour, _OUTLINE_PIXELS)
    return image
