"""Answering by the question's type alone: as train does, or as train does not."""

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
    answers_freely = False

    inverted: bool = False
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
    """Saves a row of logits for each type. The last, of all questions, serves for a new type."""
    by_type, overall = _counted(rows.read())
    answers = sorted(overall, key=lambda answer: (-overall[answer], answer))[:size]
    counts = np.array([[own[a] for a in answers] for own in (*by_type.values(), overall)], float)
    logits = np.log((_inverted(counts, answers) if inverted else counts) + _FLOOR)
    run.output.save_json("types", list(by_type))
    run.output.save_json("answers", answers)
    run.output.save_array("logits", logits.astype(np.float32))
    return {"types": len(by_type)}


def commonest_answers(train: pa.Table) -> tuple[dict[str, str], str]:
    """What the prior answers to each type of question, and to any other."""
    by_type, overall = _counted(train)

    def commonest(counts: Counter[str]) -> str:
        return min(counts, key=lambda answer: (-counts[answer], -overall[answer], answer))

    return {name: commonest(counts) for name, counts in by_type.items()}, commonest(overall)


def _counted(train: pa.Table) -> tuple[dict[str, Counter[str]], Counter[str]]:
    answers = train["answer"].to_pylist()
    by_type: dict[str, Counter[str]] = defaultdict(Counter)
    for question, answer in zip(train["question"].to_pylist(), answers, strict=True):
        by_type[question_type_of(question)][answer] += 1
    return by_type, Counter(answers)


def _inverted(counts: np.ndarray, answers: Sequence[str]) -> np.ndarray:
    """How common an answer is among those of the type's kind, over how common it is for the type.

    Answers that a type never has must compete, since a changing-priors test consists of them.
    """
    kinds = np.array([answer_type_of(answer) for answer in answers])
    shares, expected = counts / counts.sum(1, keepdims=True).clip(1), np.zeros_like(counts)
    for own in (kinds == kind for kind in set(kinds)):
        expected[:, own] = (
            shares[:, own].sum(1, keepdims=True) * counts[-1, own] / counts[-1, own].sum()
        )
    return expected / (shares + _SMOOTHING)
