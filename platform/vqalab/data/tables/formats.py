"""The datasets that are tables, each by what it does differently."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from vqalab.data.formats.typed import decoded
from vqalab.data.tables.answers import without_letters
from vqalab.data.tables.records import Record, Required, read_records
from vqalab.store.files import File

_IMAGE_TOKEN = re.compile(r"\s*<image>\s*")
_FORMAT_PROMPT = re.compile(
    r"\s*Answer (the question using a single word or phrase|"
    r"with the option's letter from the given choices directly)\.\s*$"
)


@dataclass(frozen=True)
class TableFormat:
    pattern: str = "*"
    """Which of a folder's files are its tables."""
    columns: Mapping[str, str | None] = field(default_factory=dict)
    records: Callable[[File, Required, list[str]], Iterator[Record]] = read_records


def _gqa(file: File, required: Required, problems: list[str]) -> Iterator[Record]:
    """One question at a time, since its programs and annotations would fill gigabytes."""
    for id, raw in decoded(file, dict[str, msgspec.Raw]).items():
        if isinstance(values := json.loads(bytes(raw)), dict):
            yield f"id {id}", {name.lower(): value for name, value in values.items()} | {"id": id}
        else:
            problems.append(f"{file}, id {id}: expected an object with a question")


def _e_snli_ve(file: File, required: Required, problems: list[str]) -> Iterator[Record]:
    for place, values in read_records(file, required, problems):
        yield place, values | {"choices": ["entailment", "neutral", "contradiction"]}


def _llava(file: File, required: Required, problems: list[str]) -> Iterator[Record]:
    """A question for each turn of a conversation. LLaVA's files of bare questions are tables."""
    for place, values in read_records(file, required, problems):
        if (turns := values.pop("conversations", None) or values.pop("messages", None)) is None:
            yield place, values
            continue
        try:
            exchanges = _exchanges(turns)
        except (TypeError, KeyError, AttributeError, ValueError):
            problems.append(f"{file}, {place}: expected turns of a human and a model, in turn")
            continue
        for number, exchange in enumerate(exchanges, 1):
            is_numbered = len(exchanges) > 1 and "id" in values
            yield (
                place,
                values | exchange | ({"id": f"{values['id']}-{number}"} if is_numbered else {}),
            )


def _exchanges(turns: Any) -> list[dict[str, Any]]:
    said = [
        (t.get("from") or t["role"], t["value"] if "value" in t else t["content"]) for t in turns
    ]
    said = [(speaker in ("human", "user"), text) for speaker, text in said if speaker != "system"]
    if [is_human for is_human, _ in said] != [n % 2 == 0 for n in range(max(len(said), 1))]:
        raise ValueError
    texts: list[Any] = [*(text for _, text in said), None]
    return [_asked(texts[n], texts[n + 1]) for n in range(0, len(said), 2)]


def _asked(prompt: str, answer: Any) -> dict[str, Any]:
    """Closing lines that begin with A., B. and so on are the choices."""
    lines = _FORMAT_PROMPT.sub("", _IMAGE_TOKEN.sub("\n", prompt)).strip().split("\n")
    start = max((n for n, line in enumerate(lines) if line.startswith("A. ")), default=0)
    options = re.split(r"\n(?=[B-Z]\. )", "\n".join(lines[start:]))
    if start and (choices := without_letters(options)):
        return {"question": "\n".join(lines[:start]), "choices": choices, "answer": answer}
    return {"question": "\n".join(lines), "answer": answer}


TABLE_FORMATS = {
    "table": TableFormat(),
    "hub": TableFormat(),
    "llava": TableFormat(records=_llava),
    "gqa": TableFormat("*_balanced_questions.json", {"image": "imageid"}, _gqa),
    "textvqa": TableFormat("TextVQA_0*.json", {"image": "image_id", "split": None}),
    "vizwiz": TableFormat(columns={"id": "image", "image": "image"}),
    "e-snli-ve": TableFormat(
        "esnlive_*.csv",
        {"id": "pairid", "image": "flickr30kid", "question": "hypothesis", "answer": "gold_label"},
        _e_snli_ve,
    ),
}
