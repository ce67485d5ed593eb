"""How well a dataset's own annotators score, each answer against the rest."""

from collections import Counter

import pyarrow as pa

from vqalab.data.word_vectors import VectorSource
from vqalab.errors import InputError
from vqalab.metrics.accuracy import credit, percentage
from vqalab.metrics.answers import is_stemmed
from vqalab.metrics.choices import nearest_choices

PICKS = ("most_common", "random", "least_common")


def human_agreement(
    questions: pa.Table, vectors: VectorSource | None
) -> dict[str, dict[str, float]]:
    """VQA accuracy of each pick, and with `vectors` its accuracy as a choice.

    `random` is the exact expectation over all of a question's answers, so it needs no seed.
    """
    copies = 2 if is_stemmed(questions) else 1  # OK-VQA lists each annotator's answer twice
    rows = questions.select(["answers", "choices", "correct_choice"]).to_pylist()
    rows = [row for row in rows if len(row["answers"]) > copies]
    if not rows:
        raise InputError("agreement needs questions with several answers")
    counts = [Counter(row["answers"]) for row in rows]
    direct = [
        {answer: credit(answer, _without(row["answers"], answer, copies)) for answer in own}
        for row, own in zip(rows, counts, strict=True)
    ]
    table = {"accuracy": _by_pick(counts, direct)}

    asked = [index for index, row in enumerate(rows) if row["correct_choice"] >= 0]
    if vectors is not None and asked:
        pairs = [(index, answer) for index in asked for answer in counts[index]]
        chosen = nearest_choices(
            [a for _, a in pairs], [rows[i]["choices"] for i, _ in pairs], vectors
        )
        right: dict[int, dict[str, float]] = {index: {} for index in asked}
        for (index, answer), choice in zip(pairs, chosen, strict=True):
            row = rows[index]
            right[index][answer] = float(choice == row["choices"][row["correct_choice"]])
        table["multiple_choice"] = _by_pick(
            [counts[index] for index in asked], list(right.values())
        )
    return table


def _without(answers: list[str], answer: str, copies: int) -> list[str]:
    others = [other for other in answers if other != answer]
    return others + [answer] * (len(answers) - len(others) - copies)


def _by_pick(counts: list[Counter[str]], credits: list[dict[str, float]]) -> dict[str, float]:
    picked = [
        (
            scored[own.most_common()[0][0]],
            sum(scored[answer] * count for answer, count in own.items()) / own.total(),
            scored[own.most_common()[-1][0]],
        )
        for own, scored in zip(counts, credits, strict=True)
    ]
    return dict(zip(PICKS, map(percentage, zip(*picked, strict=True)), strict=True))
