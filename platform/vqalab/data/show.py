"""One question of a dataset, and its picture."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
from PIL import Image

from vqalab.data.entities import highlighted
from vqalab.data.image_decoding import decode_image
from vqalab.data.source import Source
from vqalab.data.tables.embedded import is_embedded, name_by_content
from vqalab.data.tables.rows import Reading
from vqalab.errors import InputError, named, shortened


def find_question(source: Source, id: str, split: str | None, reading: Reading) -> dict[str, Any]:
    questions = source.read(split, reading)
    found = questions.filter(pc.equal(questions["id"], id)).to_pylist()
    if not found:
        raise InputError(f"{source.path}: no question has the id '{shortened(id)}'")
    if len(found) > 1:
        splits = named([question["split"] for question in found])
        raise InputError(f"{source.path}: {splits} each have that id; choose with --split")
    return found[0]


def picture_of(source: Source, question: dict[str, Any], images: Path | None) -> Image.Image:
    """As models get it, with its entities highlighted."""
    name, split = question["image"], question["split"] or None
    if is_embedded(name):
        return decode_image(_embedded(source, name, split), f"{question['record']}: its image")
    root, locate = source.images(images, source.read(split), [])
    if (file := locate(name)) is None:
        raise InputError(f"image {shortened(name)} is not in {root}")
    image = decode_image(file.read_bytes(), file)
    return highlighted(image, file, question["entities"], question["entity_names"])


def _embedded(source: Source, wanted: str, split: str | None) -> bytes:
    found = {}

    def keep_if_wanted(content: bytes, file_name: str) -> str:
        if (name := name_by_content(content, file_name)) == wanted:
            found[name] = content
        return name

    source.read(split, replace(source.reading(), store_image=keep_if_wanted))
    return found[wanted]
