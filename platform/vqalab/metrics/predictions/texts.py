"""Telling what a prediction's text is: an answer, an explanation, both, or a choice's mark."""

import re
from collections.abc import Sequence
from statistics import median
from string import ascii_lowercase, ascii_uppercase

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.errors import InputError, named
from vqalab.metrics.choices import count_outside
from vqalab.store.files import File

TEXT_KINDS = ("answer", "choice", "explanation", "both")
_LEAD_IN = re.compile(r"^\s*the answer is\s+", re.IGNORECASE)
_BECAUSE = re.compile(r"\bbecause\b", re.IGNORECASE)
_LONGEST_ANSWER = 4  # in words, of a typical one


def kind_of(
    file: File, texts: Sequence[str], columns: dict[str, str], questions: pa.Table, format: str
) -> str:
    """Answers, explanations or "answer because explanation"; refuse where it is not plain."""
    if "answer" in columns and texts:
        raise InputError(
            f"{file}: which of '{columns['answer']}' and '{columns['text']}' is the predicted "
            f"answer? Name it with --column, or say --text explanation"
        )
    if not texts or not pc.max(pc.list_value_length(questions["explanations"])).as_py():
        return "answer"
    parts = [_BECAUSE.split(_LEAD_IN.sub("", text), maxsplit=1) for text in texts]
    joined = [len(own[0].split()) for own in parts if len(own) == 2]
    if (
        format != "vcr"
        and len(joined) >= 0.9 * len(texts)
        and 0 < median(joined) <= _LONGEST_ANSWER
    ):
        return "both"
    if len(joined) < 0.5 * len(texts):
        length = median(len(text.split()) for text in texts)
        if length <= 2 or (length <= _LONGEST_ANSWER and columns["text"] != "caption"):
            return "answer"
        if format != "vcr":
            return "explanation"
        right_or_wrong = set(pc.list_flatten(questions["choices"]).to_pylist())
        if right_or_wrong.issuperset(texts):
            return "answer"
    raise InputError(
        f"{file}: cannot tell what texts such as {texts[0][:60]!r} are; say with --text, one of "
        f"{', '.join(TEXT_KINDS)}"
    )


def interpreted(text: str, kind: str) -> dict[str, str]:
    if kind != "both":
        return {kind: text}
    answer, *rest = _BECAUSE.split(_LEAD_IN.sub("", text), maxsplit=1)
    return {"answer": answer.strip().rstrip(","), "explanation": "".join(rest).strip()}


def by_position(
    name: str, texts: Sequence[str | None], choices: list[list[str]], format: str, *, digits: bool
) -> list[str | None] | None:
    """The choices that `texts` name, if they are all letters or all numbers."""
    if not count_outside(texts, choices):
        return None
    marks = {text: text.strip().removesuffix(".0").strip("().") for text in texts if text}
    given, most = set(marks.values()), max(map(len, choices))
    from_zero, from_one = ([str(n + start) for n in range(most)] for start in (0, 1))
    orders = [list(ascii_uppercase[:most]), list(ascii_lowercase[:most])]
    orders += [from_zero, from_one] if digits else []
    fitting = [order for order in orders if given and given <= set(order)]
    if len(fitting) > 1 and format != "vcr":  # whose own labels count from 0
        raise InputError(f"{name}: do its choices count from 0 or 1? Give their texts")
    if not fitting:
        if digits and given and all(mark.isdecimal() for mark in given) and format == "vcr":
            raise InputError(f"{name}: {named(sorted(given))} cannot number {most} choices")
        return None
    places = (
        (text and fitting[0].index(marks[text]), own)
        for text, own in zip(texts, choices, strict=True)
    )
    return [own[n] if isinstance(n, int) and n < len(own) else None for n, own in places]
