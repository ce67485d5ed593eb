"""Telling what a prediction's text is: an answer, an explanation, or both."""

import re
from collections.abc import Sequence
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.errors import InputError, shortened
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
        f"{file}: cannot tell what texts such as {shortened(texts[0])!r} are; say with --text, one "
        "of "
        f"{', '.join(TEXT_KINDS)}"
    )


def interpreted(text: str, kind: str) -> dict[str, str]:
    if kind != "both":
        return {kind: text}
    answer, *rest = _BECAUSE.split(_LEAD_IN.sub("", text), maxsplit=1)
    return {"answer": answer.strip().rstrip(","), "explanation": "".join(rest).strip()}
