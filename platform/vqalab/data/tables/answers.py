"""Parse a table's answers and choices. An answer is a text, or a mark that points at a choice."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from string import ascii_uppercase
from typing import Any, NamedTuple

from vqalab.data.schema import MAX_ANSWERS
from vqalab.data.tables.cells import (
    TEXT_LIST_OPENINGS,
    CsvText,
    SheetText,
    as_text,
    as_texts,
    is_blank,
    parse_literal,
    split_at_bars,
)
from vqalab.data.text import as_json_would_hold, clean_answer
from vqalab.errors import InputError, shortened

_WEIGHTED = re.compile(r"(\d+(?:\.\d+)?)\|!\+(.*)", re.DOTALL)  # OFA writes "0.3|!+olive".
_OBJECT_OPENINGS = ("{'", '{"')
_LITERAL_OPENINGS = (*TEXT_LIST_OPENINGS, "[{", *_OBJECT_OPENINGS)
_MARK = re.compile(r"\(?([A-Za-z]|\d{1,3})[).]?")
_LETTERED = re.compile(r"\(?([A-Z])[.):]\s+(.*)", re.DOTALL)
_BEFORE_LETTER = re.compile(r"[,;]?\s+(?=\(?[B-Z][.):]\s)")
_MAX_CACHED_LENGTH = 40
_MIN_FITTING_SHARE = 0.25
NOTATION_NAMES = {
    "answer_text": "text",
    "answer_letter": "letter",
    "answer_index": "place from 0",
    "answer_number": "place from 1",
}


class Answers(NamedTuple):
    """The reference answers of one question."""

    texts: Sequence[str]
    weights: Sequence[float] = ()
    """The credit that each text earns, if the table states it."""
    was_split: bool = False
    """Whether the texts came from one value that joined them by `|`."""


def read_answers(value: Any, column: str) -> Answers:
    """Return the answers in one value of the answer column."""
    if isinstance(value, str) and len(value) <= _MAX_CACHED_LENGTH:
        return _parse_answers_cached(value, column)
    return _parse_answers(value, column)


def _parse_answers(value: Any, column: str) -> Answers:
    if isinstance(value, str):
        text = as_text(value, column)
        if all(matches := [_WEIGHTED.fullmatch(piece) for piece in text.split("&&")]):
            return _rank_by_weight({m[2]: float(m[1]) for m in matches if m}, column)
        is_plural_list = column.endswith("s") and text.startswith("[")
        if not text.startswith(_LITERAL_OPENINGS) and not is_plural_list:
            return _split_answers(type(value)(text), column)
        value = parse_literal(text, column)
    # VQA's own records are [{"answer": …}, …], which the hub's layout stores as {"answer": […]}.
    if isinstance(value, dict):
        if "answer" not in value:
            return _rank_by_weight(value, column)
        value = value["answer"]
    items = value if isinstance(value, list) else [value]
    items = [item.get("answer", item) if isinstance(item, dict) else item for item in items]
    return Answers([text for item in items if (text := as_text(item, column))])


# Most answers repeat. The cache is typed, since a `CsvText` is read otherwise than an equal `str`.
_parse_answers_cached = lru_cache(maxsize=2**14, typed=True)(_parse_answers)


def _split_answers(text: str, column: str) -> Answers:
    """Split a text at its bars. JSON has real lists, so there a bar in `answer` is just text."""
    is_plural = column.endswith("s")
    pieces = split_at_bars(text) if isinstance(text, SheetText) or is_plural else [text]
    if is_plural and len(pieces) == 1 and ("," in text or ";" in text):
        raise ValueError(
            f"'{column}' holds {shortened(text)!r}, which may be one answer or several; write a|b "
            f"""or ["a", "b"], or say `columns: {{answer_text: {column}}}`"""
        )
    texts = [piece.strip() for piece in pieces if piece.strip()]
    if isinstance(text, CsvText):
        texts = list(map(as_json_would_hold, texts))
    return Answers(texts, was_split=len(pieces) > 1)


def _rank_by_weight(weights: dict[Any, Any], column: str) -> Answers:
    weights = {as_text(text, column): w for text, w in weights.items() if not is_blank(w)}
    if not all(isinstance(w, int | float) and 0 <= w <= MAX_ANSWERS for w in weights.values()):
        raise ValueError(f"'{column}' must map each answer to a weight from 0 to 1, or to a count")
    ranked = sorted((t for t in weights if t and weights[t]), key=lambda text: -weights[text])
    return Answers(ranked, [float(weights[text]) for text in ranked])


def expand_counts(answers: Answers) -> Answers:
    """Repeat each answer once for each person who gave it, where the weights count people."""
    if not all(count.is_integer() for count in answers.weights):
        raise ValueError("other answers have weights above 1, so these must be whole counts too")
    pairs = zip(answers.texts, answers.weights, strict=False)
    return Answers([text for text, count in pairs for _ in range(int(count))] or answers.texts)


def read_choices(value: Any, column: str) -> list[str]:
    """Return a question's choices in order.

    Letters and numbers rely on that order, so empty choices are dropped only at the end.
    """
    if isinstance(value, str) and value.startswith(_OBJECT_OPENINGS):
        value = parse_literal(as_text(value, column), column)
    if isinstance(value, dict):
        by_mark = {str(mark).upper(): text for mark, text in value.items()}
        if by_mark.keys() <= set(ascii_uppercase):
            value = [by_mark.get(letter) for letter in ascii_uppercase]
        else:
            value = list(value.values())
    choices = as_texts(value, column)
    while choices and not choices[-1]:
        choices.pop()
    if isinstance(value, str) and len(choices) == 1:
        if lettered := strip_letters(_BEFORE_LETTER.split(choices[0])):
            return lettered
        raise ValueError(f"'{column}' holds {shortened(value)!r}, which is one choice; write a|b")
    return strip_letters(choices) or choices


def strip_letters(choices: Sequence[str]) -> list[str] | None:
    """Return the texts of "A. rain", "B. snow" and so on, or None unless all are written so."""
    matches = [match for choice in choices if (match := _LETTERED.fullmatch(choice))]
    is_lettered = "".join(match[1] for match in matches) == ascii_uppercase[: len(choices)]
    return [match[2] for match in matches] if is_lettered and len(choices) > 1 else None


def _index_by_text(answer: str, choices: Sequence[str]) -> int:
    if answer in choices:
        return choices.index(answer)
    wanted, *cleaned = (clean_answer(as_json_would_hold(text)) for text in (answer, *choices))
    return cleaned.index(wanted) if wanted in cleaned else -1


def _index_by_mark(marks: Sequence[str], answer: str, choices: Sequence[str]) -> int:
    """Read a mark such as "B" or "(2)". In "B. snow", the text must be that choice's too."""
    match = _MARK.fullmatch(answer) or _LETTERED.fullmatch(answer)
    if not match or (mark := match[1].upper()) not in marks[: len(choices)]:
        return -1
    index = marks.index(mark)
    return index if match.re is _MARK or _index_by_text(match[2], [choices[index]]) == 0 else -1


INDEX_BY_NOTATION: dict[str, Callable[[str, Sequence[str]], int]] = {
    "answer_text": _index_by_text,
    "answer_letter": partial(_index_by_mark, list(ascii_uppercase)),
    "answer_index": partial(_index_by_mark, [str(n) for n in range(MAX_ANSWERS)]),
    "answer_number": partial(_index_by_mark, [str(n + 1) for n in range(MAX_ANSWERS)]),
}
"""Each function takes an answer and the choices, and returns the index that it names, or −1."""


def guess_notation(pairs: Sequence[tuple[str, Sequence[str]]], column: str, source: str) -> str:
    """Return the notation that fits the most pairs of an answer and its choices.

    It is an error if two notations fit equally well and yet point at different choices.
    """
    indices = {
        notation: [find_index(answer, choices) for answer, choices in pairs]
        for notation, find_index in INDEX_BY_NOTATION.items()
    }
    fits = {notation: len(found) - found.count(-1) for notation, found in indices.items()}
    best, *tied = (notation for notation, count in fits.items() if count == max(fits.values()))
    if fits[best] <= _MIN_FITTING_SHARE * len(pairs):
        return "answer_text"
    for other in tied:
        if indices[other] != indices[best]:
            raise InputError(
                f"{source}: is '{column}' the right choice's {NOTATION_NAMES[best]}, or its "
                f"{NOTATION_NAMES[other]}? Say `columns: {{{best}: {column}}}` or "
                f"`{{{other}: {column}}}`"
            )
    return best
