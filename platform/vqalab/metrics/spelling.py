"""Treating predictions as their references were treated, so that spelling alone costs nothing."""

from collections.abc import Sequence

import pyarrow as pa

from vqalab.data.question_types import BINARY
from vqalab.data.text import as_json_would_hold, clean_answer
from vqalab.metrics.answers import Texts


def cleaned_like_references(answers: Texts, labels: pa.Table) -> Texts:
    """For a table, whose references are in lower case and without a closing full stop."""
    return valued_like_references([answer and clean_answer(answer) for answer in answers], labels)


def valued_like_references(answers: Texts, labels: pa.Table) -> Texts:
    """A reference stands in for the same number or truth value spelled otherwise, as 2 for 2.0."""
    lists = (
        own
        for batch in labels.select(["answers"]).to_batches(10_000)
        for own in batch[0].to_pylist()
    )
    return [answer and _as_in(given, answer) for answer, given in zip(answers, lists, strict=True)]


def _as_in(references: Sequence[str], answer: str) -> str:
    if answer in references or (value := _value_of(answer)) is None:
        return answer
    # Letter case alone is the evaluator's business.
    others = (text for text in references if text.lower() != answer.lower())
    return next((text for text in others if _value_of(text) == value), answer)


def _value_of(text: str) -> str | None:
    value = as_json_would_hold(text.upper()).lower()
    return value if value in BINARY or value.removeprefix("-").isdecimal() else None
