"""Names and highlights for the objects that VCR's text points at.

Throughout the dataset, a person's name depends on the object's index, and its colour on the name.
"""

import colorsys
from collections.abc import Sequence

import msgspec
from PIL import Image, ImageDraw

from vqalab.data.formats.typed import decoded
from vqalab.errors import InputError
from vqalab.store.files import File

# These names are in use for any gender, so that none contradicts a pronoun.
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
_GOLDEN_TURN = 0.381966  # This step keeps the hues of neighbouring names far apart.
_FILL_OPACITY, _OUTLINE_PIXELS = 38, 7


_Box = tuple[float, float, float, float, float]
"""A box is its left, top, right and bottom in pixels, and the detector's confidence."""


class _ImageMetadata(msgspec.Struct):
    boxes: list[_Box]


def entity_name(index: int, objects: Sequence[str]) -> str:
    """Return a first name for a person, and for any other object its class, such as "car"."""
    return _NAMES[index % len(_NAMES)] if objects[index] == "person" else objects[index]


def entity_colour(name: str) -> tuple[int, ...]:
    if name not in _NAMES:
        return _OBJECT_COLOUR
    hue = _NAMES.index(name) * _GOLDEN_TURN % 1
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 1, 1))


def boxes_file(image: File) -> File:
    """Return the JSON file beside a VCR image, which holds the boxes of its objects."""
    name = (image.member or image.path).rpartition(".")[0] + ".json"
    return image._replace(member=name) if image.member else File(name)


def read_boxes(image: File, entities: Sequence[int]) -> list[_Box]:
    """Return an image's boxes. Raise an `InputError` if one of `entities` has none."""
    file = boxes_file(image)
    boxes = decoded(file, _ImageMetadata).boxes
    if max(entities, default=-1) >= len(boxes):
        raise InputError(f"{file}: has no box for object {max(entities)}")
    return boxes


def draw_highlights(
    image: Image.Image, file: File, entities: Sequence[int], names: Sequence[str]
) -> Image.Image:
    """Return `image`, which was read from `file`, with a tinted box around each of `entities`."""
    if not entities:
        return image
    boxes, image = read_boxes(file, entities), image.copy()
    draw = ImageDraw.Draw(image, "RGBA")
    for index, name in zip(entities, names, strict=True):
        left, top, right, bottom, _ = boxes[index]
        box = (left, top, max(left, right), max(top, bottom))
        colour = entity_colour(name)
        draw.rectangle(box, (*colour, _FILL_OPACITY), colour, _OUTLINE_PIXELS)
    return image
