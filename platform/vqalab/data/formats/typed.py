"""Decoding the records of official JSON files, each of which is checked against its type."""

from collections.abc import Iterable
from typing import Any

import msgspec

from vqalab.errors import InputError
from vqalab.store.files import File

type _Placed[Struct] = Iterable[tuple[str, Struct]]


class HumanAnswer(msgspec.Struct, gc=False):
    """One person's answer, as VQA, OK-VQA and VQA-X write it."""

    answer: str | int | float
    raw_answer: str | None = None


def decoded(file: File, schema: Any) -> Any:
    """Return a JSON file's content as the type `schema`, or raise an `InputError`."""
    content = file.read_bytes()
    try:
        # Most files are ASCII, and are spared a second copy of their hundreds of megabytes.
        return msgspec.json.decode(content if content.isascii() else file.read_text(), type=schema)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{file}: {error}") from None


def read_record_list(file: File, field: str = "data") -> list[msgspec.Raw]:
    """Return a file's undecoded records, whose list is bare or in an object under `field`."""
    wrapped = msgspec.defstruct("Wrapped", [(field, list[msgspec.Raw])])
    content = decoded(file, list[msgspec.Raw] | wrapped)
    return content if isinstance(content, list) else getattr(content, field)


def with_places(file: File, records: Iterable[Any], unit: str = "record") -> _Placed[Any]:
    """Pair each record with its place in `file`, such as "val.json, record 3"."""
    name = file.name
    return ((f"{name}, {unit} {number}", raw) for number, raw in enumerate(records, 1))


def decode_records[Struct](
    records: _Placed[Any], schema: type[Struct], problems: list[str]
) -> _Placed[Struct]:
    """Yield the place and value of each record that fits `schema`. Others go to `problems`."""
    decoder = msgspec.json.Decoder(schema, strict=False)
    for place, raw in records:
        try:
            yield place, decoder.decode(raw)
        except (msgspec.DecodeError, RecursionError) as error:
            problems.append(f"{place}: {error}")
