"""Choosing the explanations to rate.

All rows go through the test questions in one seeded order, and each takes the first that it answers
rightly. So every sample is random, and they overlap as far as they can.

An explanation's id is a hash of what a rater sees. It tells nothing of its model, equal texts are
rated once, and a rating can never be credited to a text that has changed since.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.parts import Part
from vqalab.data.text import clean_answer
from vqalab.metrics.answers import task_credits, task_metric
from vqalab.store.keys import derive_seed, digest, key_of
from vqalab.study.records import JsonDict, ScoreRecord

_COLUMNS = (
    "id", "image", "question", "question_type", "answer", "answers", "choices", "correct_choice",
    "explanations", "entities", "entity_names",
)  # fmt: skip
_ID_LENGTH = 16


class Explanation(NamedTuple):
    """A text that should justify an answer to a question."""

    question: JsonDict
    answer: str
    text: str

    @property
    def id(self) -> str:
        return key_of([question_id(self.question), self.answer, self.text])[:_ID_LENGTH]


def question_id(question: JsonDict) -> str:
    """Return an id that holds across datasets, whose own ids may clash."""
    return key_of([question[name] for name in ("id", "image", "question")])[:_ID_LENGTH]


def right_answer(question: JsonDict) -> str:
    index = question["correct_choice"]
    return question["choices"][index] if index >= 0 else question["answer"]


def explains(tested: ScoreRecord) -> bool:
    return "explanation" in tested.predictions.columns("predictions")


def task_score(tested: ScoreRecord) -> float | None:
    """Return e-ViL's S_T: the accuracy of the answers, or choices, that decide what is rated."""
    _, credits = _credits(tested)
    return None if credits is None else 100 * pc.mean(credits["credit"]).as_py()


def sample_explanations(tested: ScoreRecord, seed: int, size: int) -> list[Explanation]:
    """Return a run's explanations of up to `size` test questions that it answers rightly.

    A run that gives no answers is taken to explain the right ones.
    """
    metric, credits = _credits(tested)
    questions, order = _shuffled(tested.dataset.split.test, seed)
    if credits is not None:
        needs_majority = tested.score.facts["protocol"].get("explanations") == "majority"
        column = credits["is_majority"] if needs_majority else credits["credit"].fill_null(0)
        order = order[column.to_numpy()[order] > 0]
    rows, is_by_answer = order[:size], credits is not None and metric == "accuracy"
    names = {"id", "answer", "explained", "explanation"}
    present = [name for name in tested.predictions.columns("predictions") if name in names]
    replies = tested.predictions.table("predictions", present).sort_by("id").take(rows).to_pylist()
    sample = []
    for question, reply in zip(questions.take(rows).to_pylist(), replies, strict=True):
        answer = reply["answer"] if is_by_answer else right_answer(question)
        sample.append(_tidied(question, reply.get("explained") or answer, reply["explanation"]))
    return sample


def references_for(sample: list[Explanation], seed: int) -> list[Explanation]:
    """Return one of the dataset's own explanations for each of the questions that has any."""
    references = []
    for question in (explanation.question for explanation in sample):
        if texts := question["explanations"]:
            text = texts[derive_seed(seed, question["id"]) % len(texts)]
            references.append(_tidied(question, right_answer(question), text))
    return references


def _tidied(question: JsonDict, answer: object, text: object) -> Explanation:
    """Spell all answers alike, since a capital or a full stop could give a model away."""
    return Explanation(question, clean_answer(str(answer)), " ".join(str(text or "").split()))


def _credits(tested: ScoreRecord) -> tuple[str, pa.Table | None]:
    scores = tested.score.table("scores")
    metric = task_metric([scores], tested.score.facts["protocol"]["evaluator"])
    return metric, task_credits(scores, metric)


@lru_cache(maxsize=4)
def _shuffled(test: Part, seed: int) -> tuple[pa.Table, np.ndarray]:
    """Return the questions, and an order of them that no release of NumPy can change."""
    questions = test.select(*_COLUMNS).read()
    draws = [digest(f"{seed} {id}".encode()) for id in questions["id"].to_pylist()]
    return questions, np.argsort(draws)
