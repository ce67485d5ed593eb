"""The answers that a classifier chooses among, fitted on train alone."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from vqalab.data.parts import Part, Rows
from vqalab.metrics.normalization import normalize
from vqalab.store.job import Run
from vqalab.store.stage import Stage

BINARY = ("yes", "no")
"""The first two answers of every vocabulary."""


def answers_stage(train: Part, size: int) -> Stage:
    return Stage("answers", choose_answers, {"rows": train.select("answer"), "size": size})


def choose_answers(run: Run, rows: Rows, size: int) -> dict[str, Any]:
    """Spellings that score alike, such as "two" and "2", are one answer under the commonest."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for answer, count in Counter(rows.read()["answer"].to_pylist()).items():
        spellings[normalize(answer)][answer] = count
    others = sorted(spellings.keys() - set(BINARY), key=lambda a: (-spellings[a].total(), a))
    chosen = [spellings[answer].most_common(1)[0][0] for answer in others[: size - len(BINARY)]]
    run.output.save_json("answers", [*BINARY, *chosen])
    return {"answers": len(BINARY) + len(chosen)}


def answer_numbers(given: Sequence[str], vocabulary: Sequence[str]) -> np.ndarray:
    """Each answer's place in `vocabulary`, or −1."""
    number_of = {normalize(answer): number for number, answer in enumerate(vocabulary)}
    return np.array([number_of.get(normalize(answer), -1) for answer in given], np.int64)
