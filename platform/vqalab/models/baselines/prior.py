"""A baseline that answers by the question's type alone."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from vqalab.data.answer_vocabulary import prediction_bytes
from vqalab.data.parts import Part, Rows
from vqalab.data.question_types import answer_type_of, question_type_of
from vqalab.data.tokens import tokens_stage
from vqalab.models.family import Family, PredictSetup, Setup
from vqalab.models.predictor import PredictorSpec
from vqalab.store.stage import Stage
from vqalab.store.work_item import StageRun

# An answer that a type never has keeps this much, so that a product ensemble can still give it.
_FLOOR = 1e-3
_SMOOTHING = 0.01


class Prior(Family):
    """Gives the answer that is most frequent in train for the question's type."""

    answers_freely = False

    inverted: bool = False
    """Whether to prefer the answers that are unexpectedly rare for the type in train."""
    answers: int = Field(3000, ge=3)

    def trained_stages(self) -> tuple[str, ...]:
        return ()

    def assumes_english(self) -> bool:
        return True

    def idle_keys(self) -> Collection[str]:
        return ("features", "train")

    def train(self, setup: Setup) -> dict[str, Stage]:
        rows = setup.split.train.select("question", "answer")
        arguments = {"rows": rows, "size": self.answers, "inverted": self.inverted}
        return {"prior": Stage("prior", count_answers, arguments)}

    def predict(self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part) -> Stage:
        inputs = {"rows": part.select("id"), "tokens": tokens_stage(part)}
        return Stage(
            "predict",
            f"{__package__}.prior_answers:predict_prior",
            {"counted": trained["prior"], "inputs": inputs},
            expected_bytes=prediction_bytes(setup.split.train, part, self.answers),
        )

    def can_be_served(self) -> bool:
        return type(self) is Prior

    def served(
        self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part
    ) -> PredictorSpec:
        return PredictorSpec("prior", {"counted": trained["prior"]})


def count_answers(run: StageRun, rows: Rows, size: int, inverted: bool) -> dict[str, Any]:
    """Save a row of logits over the `size` most frequent answers for each question type.

    The last row counts all questions, and serves for a type that train lacks.
    """
    by_type, overall = _count_by_type(rows.read())
    answers = sorted(overall, key=lambda answer: (-overall[answer], answer))[:size]
    counts = np.array([[row[a] for a in answers] for row in (*by_type.values(), overall)], float)
    logits = np.log((_invert(counts, answers) if inverted else counts) + _FLOOR)
    run.output.save_json("types", list(by_type))
    run.output.save_json("answers", answers)
    run.output.save_array("logits", logits.astype(np.float32))
    return {"types": len(by_type)}


def commonest_answers(train: pa.Table) -> tuple[dict[str, str], str]:
    """Return the prior's answer to each question type in train, and to any other type."""
    by_type, overall = _count_by_type(train)

    def commonest(counts: Counter[str]) -> str:
        return min(counts, key=lambda answer: (-counts[answer], -overall[answer], answer))

    return {name: commonest(counts) for name, counts in by_type.items()}, commonest(overall)


def _count_by_type(train: pa.Table) -> tuple[dict[str, Counter[str]], Counter[str]]:
    answers = train["answer"].to_pylist()
    by_type: dict[str, Counter[str]] = defaultdict(Counter)
    for question, answer in zip(train["question"].to_pylist(), answers, strict=True):
        by_type[question_type_of(question)][answer] += 1
    return by_type, Counter(answers)


def _invert(counts: np.ndarray, answers: Sequence[str]) -> np.ndarray:
    """Return the share that each answer would be expected to have in a type, over its real share.

    The expectation comes from all answers of the same kind: yes/no, number or other. Answers that
    a type never has must compete, since a changing-priors test consists of them.
    """
    kinds = np.array([answer_type_of(answer) for answer in answers])
    shares, expected = counts / counts.sum(1, keepdims=True).clip(1), np.zeros_like(counts)
    for kind in set(kinds):
        mask = kinds == kind
        overall = counts[-1, mask]
        expected[:, mask] = shares[:, mask].sum(1, keepdims=True) * overall / overall.sum()
    return expected / (shares + _SMOOTHING)
