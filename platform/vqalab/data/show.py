"""`vqalab data show`: finding one question of a dataset, and loading its image."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
from PIL import Image

from vqalab.data.entities import draw_highlights
from vqalab.data.image_decoding import decode_image
from vqalab.data.source import Source
from vqalab.data.tables.embedded import is_embedded, name_by_content
from vqalab.data.tables.rows import ReadContext
from vqalab.errors import InputError, named, shortened


def find_question(
    source: Source, id: str, split: str | None, reading: ReadContext
) -> dict[str, Any]:
    """Return the row of the question with this id. It must be the only one."""
    questions = source.read(split, reading)
    found = questions.filter(pc.equal(questions["id"], id)).to_pylist()
    if not found:
        raise InputError(f"{source.path}: no question has the id '{shortened(id)}'")
    if len(found) > 1:
        splits = named([question["split"] for question in found])
        raise InputError(f"{source.path}: {splits} each have that id; choose with --split")
    return found[0]


def load_question_image(
    source: Source, question: dict[str, Any], images: Path | None
) -> Image.Image:
    """Return a question's image as models get it, with its entities highlighted."""
    name, split = question["image"], question["split"] or None
    if is_embedded(name):
        return decode_image(_read_embedded(source, name, split), f"{question['record']}: its image")
    root, locate = source.locate_images(images, source.read(split), [])
    if (file := locate(name)) is None:
        raise InputError(f"image {shortened(name)} is not in {root}")
    image = decode_image(file.read_bytes(), file)
    return draw_highlights(image, file, question["entities"], question["entity_names"])


def _read_embedded(source: Source, wanted: str, split: str | None) -> bytes:
    """Read the table again, and return the bytes of the embedded image named `wanted`."""
    found = {}

    def keep_if_wanted(content: bytes, file_name: str) -> str:
        if (name := name_by_content(content, file_name)) == wanted:
            found[name] = content
        return name

    source.read(split, replace(source.reading(), store_image=keep_if_wanted))
    return found[wanted]
