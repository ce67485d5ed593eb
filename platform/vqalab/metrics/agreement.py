"""Measure how well a dataset's annotators score, each one's answer against the others'."""

from collections import Counter
from typing import Any

import pyarrow as pa

from vqalab.data.word_vectors import VectorSource
from vqalab.errors import InputError
from vqalab.metrics.accuracy import credit, percentage
from vqalab.metrics.answers import is_stemmed
from vqalab.metrics.choices import nearest_choices

_PICKS = ("most_common", "random", "least_common")


def human_agreement(
    questions: pa.Table, vectors: VectorSource | None
) -> dict[str, dict[str, float]]:
    """Return the scores of each question's most common, a random, and its least common answer.

    `accuracy` is VQA's. With `vectors`, the answers are also mapped to choices, which gives
    `multiple_choice`. `random` is the exact expectation over all answers, so it needs no seed.
    """
    copies = 2 if is_stemmed(questions) else 1  # OK-VQA lists each annotator's answer twice.
    rows = questions.select(["answers", "choices", "correct_choice"]).to_pylist()
    rows = [row for row in rows if len(row["answers"]) > copies]
    if not rows:
        raise InputError("agreement needs questions with several answers")
    for row in rows:
        answers = row["answers"]
        row["credits"] = {a: credit(a, _leave_out(answers, a, copies)) for a in set(answers)}
    scores = {"accuracy": _score_picks(rows)}

    rows = [row for row in rows if row["correct_choice"] >= 0]
    if vectors is not None and rows:
        pairs = [(row, answer) for row in rows for answer in row["credits"]]
        chosen = nearest_choices([a for _, a in pairs], [r["choices"] for r, _ in pairs], vectors)
        for (row, answer), choice in zip(pairs, chosen, strict=True):
            row["credits"][answer] = float(choice == row["choices"][row["correct_choice"]])
        scores["multiple_choice"] = _score_picks(rows)
    return scores


def _leave_out(answers: list[str], answer: str, copies: int) -> list[str]:
    """Return the answers without one annotator's copies of `answer`."""
    others = [other for other in answers if other != answer]
    return others + [answer] * (len(answers) - len(others) - copies)


def _score_picks(rows: list[dict[str, Any]]) -> dict[str, float]:
    """Return each pick's mean, given every row's `answers` and their `credits`."""
    picks = []
    for row in rows:
        counts, credits = Counter(row["answers"]), row["credits"]
        ranked = [answer for answer, _ in counts.most_common()]
        expected = sum(credits[answer] * count for answer, count in counts.items()) / counts.total()
        picks.append((credits[ranked[0]], expected, credits[ranked[-1]]))
    return dict(zip(_PICKS, map(percentage, zip(*picks, strict=True)), strict=True))
