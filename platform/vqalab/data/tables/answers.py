"""A table's answers: texts, weighted ones, or marks that point at a choice."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from string import ascii_uppercase
from typing import Any, NamedTuple

from vqalab.data.schema import MAX_ANSWERS
from vqalab.data.tables.cells import (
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
_LIST_OPENINGS = ("['", '["', "[{", "{'", '{"')
_MARK = re.compile(r"\(?([A-Za-z]|\d{1,3})[).]?")
_LETTERED = re.compile(r"\(?([A-Z])[.):]\s+(.*)", re.DOTALL)


class Answers(NamedTuple):
    texts: Sequence[str]
    weights: Sequence[float] = ()
    """The credit for each text, where the table states it."""
    was_split: bool = False


def read_answers(value: Any, column: str) -> Answers:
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
    """Credits from 0 to 1; or, with any above 1, how many people gave each answer."""
    weights = {as_text(text, column): w for text, w in weights.items() if not is_blank(w)}
    if not all(isinstance(w, int | float) and 0 <= w <= MAX_ANSWERS for w in weights.values()):
        raise ValueError(f"'{column}' must map each answer to a weight from 0 to 1, or to a count")
    ranked = sorted((t for t in weights if t and weights[t]), key=lambda text: -weights[text])
    if all(weight <= 1 for weight in weights.values()):
        return Answers(ranked, [float(weights[text]) for text in ranked])
    if not all(float(count).is_integer() for count in weights.values()):
        raise ValueError(f"'{column}' has weights above 1 that are not counts")
    return Answers([text for text in ranked for _ in range(int(weights[text]))])


def read_choices(value: Any, column: str) -> list[str]:
    """In their order, on which letters and numbers rest: only empty ones at the end are dropped."""
    if isinstance(value, str) and value.startswith(("{'", '{"')):
        value = parsed(as_text(value, column), column)
    if isinstance(value, dict):
        value = [value[letter] for letter in sorted(value, key=str)]
    choices = as_texts(value, column)
    while choices and not choices[-1]:
        choices.pop()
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
        mark = match[1].upper() if (match := _MARK.fullmatch(answer)) else None
        return marks.index(mark) if mark in marks[: len(choices)] else -1

    return position


POSITION_BY_NOTATION = {
    "answer_text": _by_text,
    "answer_letter": _by_mark(list(ascii_uppercase)),
    "answer_index": _by_mark([str(number) for number in range(MAX_ANSWERS)]),
    "answer_number": _by_mark([str(number + 1) for number in range(MAX_ANSWERS)]),
}
"""Each gives the place of an answer among its question's choices, or −1."""


def guess_notation(pairs: Sequence[tuple[str, Sequence[str]]], column: str, source: str) -> str:
    """The notation that fits most pairs of an answer and its choices. Text wins a tie."""
    fits = Counter(
        {
            notation: sum(position(answer, choices) >= 0 for answer, choices in pairs)
            for notation, position in POSITION_BY_NOTATION.items()
        }
    )
    (best, count), (second, runner_up) = fits.most_common(2)
    if 2 * count <= len(pairs):
        return "answer_text"
    if best != "answer_text" and count == runner_up:
        raise InputError(
            f"{source}: does '{column}' count the choices from 0 or from 1? Say so with "
            f"`columns: {{{best}: {column}}}` or `{{{second}: {column}}}`"
        )
    return best
