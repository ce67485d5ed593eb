"""Work out what a prediction's text is: an answer, an explanation, or both."""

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
_LONGEST_ANSWER = 4  # A typical answer has at most this many words.


def guess_text_kind(
    file: File, texts: Sequence[str], columns: dict[str, str], questions: pa.Table, format: str
) -> str:
    """Return which of `TEXT_KINDS` a file's texts are, or refuse the file if that is unclear.

    The kind `both` stands for "answer because explanation".
    """
    if "answer" in columns and texts:
        raise InputError(
            f"{file}: which of '{columns['answer']}' and '{columns['text']}' is the predicted "
            f"answer? Name it with --column, or say --text explanation"
        )
    if not texts or not pc.max(pc.list_value_length(questions["explanations"])).as_py():
        return "answer"
    # For each text that has a "because", this holds the number of words before it.
    lengths = [len(answer.split()) for answer, *rest in map(_split_at_because, texts) if rest]
    is_joined = len(lengths) >= 0.9 * len(texts) and 0 < median(lengths) <= _LONGEST_ANSWER
    if is_joined and format != "vcr":
        return "both"
    if len(lengths) < 0.5 * len(texts):
        length = median(len(text.split()) for text in texts)
        if length <= 2 or (length <= _LONGEST_ANSWER and columns["text"] != "caption"):
            return "answer"
        if format != "vcr":
            return "explanation"
        all_choices = set(pc.list_flatten(questions["choices"]).to_pylist())
        if all_choices.issuperset(texts):
            return "answer"
    raise InputError(
        f"{file}: cannot tell what texts such as {shortened(texts[0])!r} are; say with --text, one "
        f"of {', '.join(TEXT_KINDS)}"
    )


def split_into_fields(text: str, kind: str) -> dict[str, str]:
    """Return a text of the given kind by field, which for `both` means splitting it in two."""
    if kind != "both":
        return {kind: text}
    answer, *rest = _split_at_because(text)
    return {"answer": answer.strip().rstrip(","), "explanation": "".join(rest).strip()}


def _split_at_because(text: str) -> list[str]:
    return _BECAUSE.split(_LEAD_IN.sub("", text), maxsplit=1)
