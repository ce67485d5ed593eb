"""The records of official JSON files, each checked against its type."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import msgspec

from vqalab.errors import InputError
from vqalab.store.files import File

Record = TypeVar("Record")


class Answer(msgspec.Struct, gc=False):
    """One person's answer, as VQA, OK-VQA and VQA-X write it."""

    answer: str | int | float
    raw_answer: str | None = None


def decoded(file: File, shape: Any) -> Any:
    try:
        return msgspec.json.decode(file.read_text(), type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{file}: {error}") from None


def listed(file: File, field: str = "data") -> list[msgspec.Raw]:
    """A file's list of records, bare or wrapped in an object under `field`."""
    wrapped = msgspec.defstruct("Wrapped", [(field, list[msgspec.Raw])])
    content = decoded(file, list[msgspec.Raw] | wrapped)
    return content if isinstance(content, list) else getattr(content, field)


def numbered(file: File, records: Iterable[Any], unit: str = "record") -> Iterator[tuple[str, Any]]:
    name = file.name
    return ((f"{name}, {unit} {number}", raw) for number, raw in enumerate(records, 1))


def checked(
    records: Iterable[tuple[str, Any]], kind: type[Record], problems: list[str]
) -> Iterator[tuple[str, Record]]:
    """The place and value of each record that fits `kind`; the others go to `problems`."""
    decoder = msgspec.json.Decoder(kind, strict=False)
    for place, raw in records:
        try:
            yield place, decoder.decode(raw)
        except (msgspec.DecodeError, RecursionError) as error:
            problems.append(f"{place}: {error}")
