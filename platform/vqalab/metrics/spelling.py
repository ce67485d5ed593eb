"""Treat predictions as their references were treated, so that spelling alone costs nothing."""

from collections.abc import Sequence
from typing import Literal

import pyarrow as pa

from vqalab.data.question_types import BINARY
from vqalab.data.tables.formats import TABLE_FORMATS
from vqalab.data.text import clean_answer, comparable
from vqalab.metrics.answers import Texts
from vqalab.metrics.settings import VQA_EVALUATORS

Spelling = Literal["clean", "values"]
"""`values` lets a reference stand in for the same number or truth value, as 2 for 2.0. `clean`
first puts answers in lower case and takes their closing full stop, as with a table's references."""


def spelling_for(format: str, evaluator: str, *, is_csv: bool) -> Spelling | None:
    """Return how predictions are respelled for this dataset, or None if they stay as they are."""
    if format in TABLE_FORMATS and evaluator in VQA_EVALUATORS:
        return "clean"
    return "values" if is_csv else None


def respell(answers: Texts, labels: pa.Table, spelling: Spelling) -> Texts:
    """Return the answers spelled as their references are."""
    if spelling == "clean":
        answers = [clean_answer(answer) if answer else answer for answer in answers]
    batches = labels.select(["answers"]).to_batches(10_000)
    references = (texts for batch in batches for texts in batch[0].to_pylist())
    return list(map(_reference_with_same_value, answers, references))


def _reference_with_same_value(answer: str | None, references: Sequence[str]) -> str | None:
    """Return a reference that spells the same number or truth value, or else the answer itself."""
    if not answer or answer in references or (value := _value_of(answer)) is None:
        return answer
    # Letter case alone is the evaluator's business.
    others = (text for text in references if text.lower() != answer.lower())
    return next((text for text in others if _value_of(text) == value), answer)


def _value_of(text: str) -> str | None:
    """Return the whole number, "yes" or "no" that a text stands for, if any."""
    value = comparable(text)
    return value if value in BINARY or value.removeprefix("-").isdecimal() else None
