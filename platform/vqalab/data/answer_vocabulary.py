"""The answers that a classifier chooses among, fitted on train alone."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from vqalab.data.parts import Part, Rows
from vqalab.data.question_types import BINARY
from vqalab.store.artefact import Artefact
from vqalab.store.stage import Stage
from vqalab.store.work_item import StageRun


def answers_stage(train: Part, size: int) -> Stage:
    return Stage("answers", choose_answers, {"rows": train.select("answer"), "size": size})


def choose_answers(run: StageRun, rows: Rows, size: int) -> dict[str, Any]:
    """Yes and no, then the most frequent of the other answers."""
    counts = Counter(rows.read()["answer"].to_pylist())
    others = sorted(counts.keys() - set(BINARY), key=lambda answer: (-counts[answer], answer))
    answers = [*BINARY, *others][:size]
    run.output.save_json("answers", answers)
    return {"answers": len(answers)}


def other_answers(answers: Artefact) -> list[str]:
    """All but yes and no, the most frequent first."""
    return answers.json("answers")[len(BINARY) :]


def answer_numbers(given: Sequence[str], vocabulary: Sequence[str]) -> np.ndarray:
    """Each answer's place in `vocabulary`, or −1."""
    number_of = {answer: number for number, answer in enumerate(vocabulary)}
    return np.array([number_of.get(answer, -1) for answer in given], np.int64)


def prediction_bytes(train: Part, part: Part, size: int) -> int:
    """Roughly what a classifier's saved distributions over `part` take."""
    return 2 * part.size * min(size, train.distinct_answers)
