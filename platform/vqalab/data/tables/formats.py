"""Describe the datasets that are read as tables, each by how it differs from a plain one."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import starmap, zip_longest
from typing import Any

import msgspec

from vqalab.data.formats.typed import decoded
from vqalab.data.tables.answers import strip_letters
from vqalab.data.tables.records import HeaderNames, Record, read_records
from vqalab.store.files import File

_IMAGE_TOKEN = re.compile(r"\s*<image>\s*")
_FORMAT_PROMPT = re.compile(
    r"\s*Answer (the question using a single word or phrase|"
    r"with the option's letter from the given choices directly)\.\s*$"
)


@dataclass(frozen=True)
class TableFormat:
    """How to find and read the tables of one `data.format`."""

    pattern: str = "*"
    """The glob that picks its tables among a folder's files."""
    columns: Mapping[str, str | None] = field(default_factory=dict)
    """The column for each role that should not be guessed."""
    read: Callable[[File, HeaderNames, list[str]], Iterator[Record]] = read_records


def _read_gqa(file: File, required: HeaderNames, problems: list[str]) -> Iterator[Record]:
    """Decode one question at a time, since GQA's programs and annotations would fill gigabytes."""
    for id, raw in decoded(file, dict[str, msgspec.Raw]).items():
        if isinstance(values := json.loads(bytes(raw)), dict):
            yield f"id {id}", {name.lower(): value for name, value in values.items()} | {"id": id}
        else:
            problems.append(f"{file}, id {id}: expected an object with a question")


def _read_e_snli_ve(file: File, required: HeaderNames, problems: list[str]) -> Iterator[Record]:
    for place, values in read_records(file, required, problems):
        yield place, values | {"choices": ["entailment", "neutral", "contradiction"]}


def _read_llava(file: File, required: HeaderNames, problems: list[str]) -> Iterator[Record]:
    """Yield a record for each exchange of a conversation. Bare questions pass through unchanged."""
    for place, values in read_records(file, required, problems):
        if (turns := values.pop("conversations", None) or values.pop("messages", None)) is None:
            yield place, values
            continue
        try:
            exchanges = _parse_conversation(turns)
        except (TypeError, KeyError, AttributeError, ValueError):
            problems.append(f"{file}, {place}: expected turns of a human and a model, in turn")
            continue
        for number, exchange in enumerate(exchanges, 1):
            if len(exchanges) > 1 and "id" in values:
                exchange["id"] = f"{values['id']}-{number}"
            yield place, values | exchange


def _parse_conversation(turns: Any) -> list[dict[str, Any]]:
    """Return each prompt with its reply. The turns must alternate, starting with the human's."""
    texts: list[Any] = []
    for turn in turns:
        speaker = turn.get("from") or turn["role"]
        text = turn["value"] if "value" in turn else turn["content"]
        if speaker != "system":
            if (speaker in ("human", "user")) != (len(texts) % 2 == 0):
                raise ValueError
            texts.append(text)
    if not texts:
        raise ValueError
    return list(starmap(_parse_exchange, zip_longest(texts[::2], texts[1::2])))


def _parse_exchange(prompt: str, answer: Any) -> dict[str, Any]:
    """Take a prompt's closing lines for the choices, if they begin with A., B. and so on."""
    lines = _FORMAT_PROMPT.sub("", _IMAGE_TOKEN.sub("\n", prompt)).strip().split("\n")
    start = max((n for n, line in enumerate(lines) if line.startswith("A. ")), default=0)
    options = re.split(r"\n(?=[B-Z]\. )", "\n".join(lines[start:]))
    if start and (choices := strip_letters(options)):
        return {"question": "\n".join(lines[:start]), "choices": choices, "answer": answer}
    return {"question": "\n".join(lines), "answer": answer}


TABLE_FORMATS = {
    "table": TableFormat(),
    "hub": TableFormat(),
    "llava": TableFormat(read=_read_llava),
    "gqa": TableFormat("*_balanced_questions.json", {"image": "imageid"}, _read_gqa),
    "textvqa": TableFormat("TextVQA_0*.json", {"image": "image_id", "split": None}),
    "vizwiz": TableFormat(columns={"id": "image", "image": "image"}),
    "e-snli-ve": TableFormat(
        "esnlive_*.csv",
        {"id": "pairid", "image": "flickr30kid", "question": "hypothesis", "answer": "gold_label"},
        _read_e_snli_ve,
    ),
}
