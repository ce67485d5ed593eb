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
    """Return the stage that chooses a vocabulary of at most `size` answers."""
    return Stage("answers", choose_answers, {"rows": train.select("answer"), "size": size})


def choose_answers(run: StageRun, rows: Rows, size: int) -> dict[str, Any]:
    """Save the vocabulary: yes and no, then the most frequent of the other answers."""
    counts = Counter(rows.read()["answer"].to_pylist())
    others = sorted(counts.keys() - set(BINARY), key=lambda answer: (-counts[answer], answer))
    answers = [*BINARY, *others][:size]
    run.output.save_json("answers", answers)
    return {"answers": len(answers)}


def other_answers(answers: Artefact) -> list[str]:
    """Return a saved vocabulary without yes and no, the most frequent answer first."""
    return answers.json("answers")[len(BINARY) :]


def answer_numbers(answers: Sequence[str], vocabulary: Sequence[str]) -> np.ndarray:
    """Return each answer's index in `vocabulary`, or −1 if it is not there."""
    index_of = {answer: index for index, answer in enumerate(vocabulary)}
    return np.array([index_of.get(answer, -1) for answer in answers], np.int64)


def prediction_bytes(train: Part, part: Part, size: int) -> int:
    """Estimate the bytes that a classifier's saved distributions over `part` take."""
    return 2 * part.size * min(size, train.distinct_answers)
