"""A table's answers: texts, weighted ones, or marks that point at a choice."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from string import ascii_uppercase
from typing import Any, NamedTuple

from vqalab.data.schema import MAX_ANSWERS
from vqalab.data.tables.cells import (
    TEXT_LIST_OPENINGS,
    Cell,
    CsvCell,
    as_text,
    as_texts,
    is_blank,
    parsed,
    split_at_bars,
)
from vqalab.data.text import as_json_would_hold, clean_answer
from vqalab.errors import InputError, shortened

_WEIGHTED = re.compile(r"(\d+(?:\.\d+)?)\|!\+(.*)", re.DOTALL)  # as OFA's files have them
_LIST_OPENINGS = (*TEXT_LIST_OPENINGS, "[{", "{'", '{"')
_MARK = re.compile(r"\(?([A-Za-z]|\d{1,3})[).]?")
_LETTERED = re.compile(r"\(?([A-Z])[.):]\s+(.*)", re.DOTALL)
_BEFORE_LETTER = re.compile(r"[,;]?\s+(?=\(?[B-Z][.):]\s)")
_LONGEST_REMEMBERED = 40
_FEWEST_FITTING = 0.25
NOTATION_NAMES = {
    "answer_text": "text",
    "answer_letter": "letter",
    "answer_index": "place from 0",
    "answer_number": "place from 1",
}


class Answers(NamedTuple):
    texts: Sequence[str]
    weights: Sequence[float] = ()
    """The credit for each text, where the table states it."""
    was_split: bool = False


def read_answers(value: Any, column: str) -> Answers:
    is_short = isinstance(value, str) and len(value) <= _LONGEST_REMEMBERED
    return _remembered(value, column) if is_short else _answers_in(value, column)


def _answers_in(value: Any, column: str) -> Answers:
    is_plural = column.endswith("s")
    if isinstance(value, str):
        text = as_text(value, column)
        if all(parts := [_WEIGHTED.fullmatch(part) for part in text.split("&&")]):
            return _weighted({part[2]: float(part[1]) for part in parts if part}, column)
        if not text.startswith(_LIST_OPENINGS) and not (is_plural and text.startswith("[")):
            return _unlisted(type(value)(text), column, is_plural=is_plural)
        value = parsed(text, column)
    if isinstance(value, dict) and "answer" not in value:
        return _weighted(value, column)
    # VQA's own records wrap each answer in an object, and the hub's layout turns that inside out.
    value = value["answer"] if isinstance(value, dict) else value
    items = value if isinstance(value, list) else [value]
    items = [item.get("answer", item) if isinstance(item, dict) else item for item in items]
    return Answers([text for item in items if (text := as_text(item, column))])


_remembered = lru_cache(maxsize=2**14, typed=True)(_answers_in)  # most answers repeat


def _unlisted(text: str, column: str, *, is_plural: bool) -> Answers:
    """JSON has lists of its own, so there a bar in an `answer` is part of it."""
    pieces = split_at_bars(text) if isinstance(text, Cell) or is_plural else [text]
    if is_plural and len(pieces) == 1 and any(mark in text for mark in ",;"):
        raise ValueError(
            f"'{column}' holds {shortened(text)!r}, which may be one answer or several; write a|b "
            f"""or ["a", "b"], or say `columns: {{answer_text: {column}}}`"""
        )
    texts = [piece.strip() for piece in pieces if piece.strip()]
    return Answers(
        [*map(as_json_would_hold, texts)] if isinstance(text, CsvCell) else texts,
        (),
        len(pieces) > 1,
    )


def _weighted(weights: dict[Any, Any], column: str) -> Answers:
    weights = {as_text(text, column): w for text, w in weights.items() if not is_blank(w)}
    if not all(isinstance(w, int | float) and 0 <= w <= MAX_ANSWERS for w in weights.values()):
        raise ValueError(f"'{column}' must map each answer to a weight from 0 to 1, or to a count")
    ranked = sorted((t for t in weights if t and weights[t]), key=lambda text: -weights[text])
    return Answers(ranked, [float(weights[text]) for text in ranked])


def as_counted(answers: Answers) -> Answers:
    """For a column whose weights say how many people gave each answer."""
    if not all(count.is_integer() for count in answers.weights):
        raise ValueError("other answers have weights above 1, so these must be whole counts too")
    pairs = zip(answers.texts, answers.weights, strict=False)
    return Answers([text for text, count in pairs for _ in range(int(count))] or answers.texts)


def read_choices(value: Any, column: str) -> list[str]:
    """In their order, on which letters and numbers rest: only empty ones at the end are dropped."""
    if isinstance(value, str) and value.startswith(("{'", '{"')):
        value = parsed(as_text(value, column), column)
    if isinstance(value, dict):
        by_mark = {str(mark).upper(): text for mark, text in value.items()}
        is_lettered = by_mark.keys() <= set(ascii_uppercase)
        value = (
            [by_mark.get(letter) for letter in ascii_uppercase]
            if is_lettered
            else [*value.values()]
        )
    choices = as_texts(value, column)
    while choices and not choices[-1]:
        choices.pop()
    if isinstance(value, str) and len(choices) == 1:
        if lettered := without_letters(_BEFORE_LETTER.split(choices[0])):
            return lettered
        raise ValueError(
            f"""'{column}' holds {shortened(value)!r}, which is one choice; write a|b"""
        )
    return without_letters(choices) or choices


def without_letters(choices: Sequence[str]) -> list[str] | None:
    """The texts of "A. rain", "B. snow" and so on, if that is how all of them are written."""
    matches = [match for choice in choices if (match := _LETTERED.fullmatch(choice))]
    is_lettered = "".join(match[1] for match in matches) == ascii_uppercase[: len(choices)]
    return [match[2] for match in matches] if is_lettered and len(choices) > 1 else None


def _by_text(answer: str, choices: Sequence[str]) -> int:
    for spelled in (str, lambda text: clean_answer(as_json_would_hold(text))):
        if (wanted := spelled(answer)) in (spellings := [*map(spelled, choices)]):
            return spellings.index(wanted)
    return -1


def _by_mark(marks: Sequence[str]) -> Callable[[str, Sequence[str]], int]:
    def position(answer: str, choices: Sequence[str]) -> int:
        match = _MARK.fullmatch(answer) or _LETTERED.fullmatch(answer)
        if not match or (mark := match[1].upper()) not in marks[: len(choices)]:
            return -1
        place = marks.index(mark)
        return place if match.re is _MARK or _by_text(match[2], [choices[place]]) == 0 else -1

    return position


POSITION_BY_NOTATION = {
    "answer_text": _by_text,
    "answer_letter": _by_mark(list(ascii_uppercase)),
    "answer_index": _by_mark([str(number) for number in range(MAX_ANSWERS)]),
    "answer_number": _by_mark([str(number + 1) for number in range(MAX_ANSWERS)]),
}
"""Each gives the place of an answer among its question's choices, or −1."""


def guess_notation(pairs: Sequence[tuple[str, Sequence[str]]], column: str, source: str) -> str:
    """The one notation that fits most pairs of an answer and its choices."""
    places = {
        notation: [position(answer, choices) for answer, choices in pairs]
        for notation, position in POSITION_BY_NOTATION.items()
    }
    fits = {notation: sum(place >= 0 for place in found) for notation, found in places.items()}
    best, *others = (notation for notation, count in fits.items() if count == max(fits.values()))
    if fits[best] <= _FEWEST_FITTING * len(pairs):
        return "answer_text"
    if other := next((name for name in others if places[name] != places[best]), None):
        raise InputError(
            f"{source}: is '{column}' the right choice's {NOTATION_NAMES[best]}, or its "
            f"{NOTATION_NAMES[other]}? Say `columns: {{{best}: {column}}}` or "
            f"`{{{other}: {column}}}`"
        )
    return best
