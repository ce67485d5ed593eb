"""Worked examples from train, for a prompt. They are text alone, without their images."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from string import ascii_uppercase
from typing import Any

import numpy as np

from vqalab.data.parts import Part
from vqalab.data.text import clean_answer
from vqalab.decoding.settings import ANSWER, EXPLAIN
from vqalab.errors import InputError
from vqalab.models.prompting.templates import LETTER, PromptName, lettered

_HEADING = "Here are examples about other images."
_COLUMNS = ("question", "answer", "choices", "correct_choice", "explanations")
_ROWS_AT_ONCE = 1024


@lru_cache(maxsize=256)
def shots_text(name: PromptName, train: Part, count: int, seed: int) -> str:
    """Return `count` questions of train, each with the reply that the prompt `name` asks for.

    A smaller count takes the first of the same questions. The text is empty if train has no
    question of the kind, such as one with choices.
    """
    if count > train.size:
        raise InputError(f"model.shots: train has only {train.size} questions")
    table = train.select(*_COLUMNS).read()
    order = np.random.default_rng(seed).permutation(table.num_rows)
    parts = (order[start : start + _ROWS_AT_ONCE] for start in range(0, len(order), _ROWS_AT_ONCE))
    shots = (_shot(name, record) for rows in parts for record in table.take(rows).to_pylist())
    chosen = list(islice(filter(None, shots), count))
    return "\n\n".join([_HEADING, *chosen]) if chosen else ""


def _shot(name: PromptName, record: Mapping[str, Any]) -> str | None:
    """Return one worked example, or None if the question lacks what the prompt is about."""
    question, answer = f"Question: {record['question']}", record["answer"]
    if name == ANSWER:
        return f"{question}\nAnswer: {answer}"
    if name == LETTER:
        if (right := record["correct_choice"]) < 0:
            return None
        return f"{question}\n{lettered(record['choices'])}\nAnswer: {ascii_uppercase[right]}"
    if not record["explanations"]:
        return None
    explanation = record["explanations"][0]
    if name == EXPLAIN:
        return f"{question}\nAnswer: {gold_answer(record)}\nExplanation: {explanation}"
    return f"{question}\nAnswer: {answer} because {explanation}"


def gold_answer(question: Mapping[str, Any]) -> str:
    """Return the answer that a question's references explain: its right choice, if it has one."""
    right = question["correct_choice"]
    return clean_answer(question["choices"][right]) if right >= 0 else question["answer"]
