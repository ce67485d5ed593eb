"""The stages that turn text into concepts: the VCC's vocabulary and labels, and the CE."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from vqalab.data.parts import Rows
from vqalab.data.text import words
from vqalab.data.tokens import Sequences, Tokens
from vqalab.errors import PermanentError
from vqalab.models.classifier.grammar import (
    absent_concepts,
    extract_words,
    role_of,
    visible_concepts,
)
from vqalab.store.artefact import Artefact
from vqalab.store.work_item import StageRun

_Rule = Callable[[Sequence[str], Sequence[str]], set[str]]
"""A function from the words of a question and of its answer to concepts."""


def choose_concepts(run: StageRun, rows: Rows, answers: Artefact, size: int) -> dict[str, Any]:
    """Save train's most frequent concepts, and all the words that clustering needs vectors for."""
    counts = Counter(concept for found in _apply_rule(rows, visible_concepts) for concept in found)
    concepts = sorted(counts, key=lambda concept: (-counts[concept], concept))[:size]
    if not concepts:
        raise PermanentError("train's questions and answers name no object or attribute")
    answer_words = [word for answer in answers.json("answers") for word in words(answer)]
    run.output.save_json("concepts", concepts)
    run.output.save_json("is-object", [role_of(concept) == "object" for concept in concepts])
    run.output.save_json("words", list(dict.fromkeys([*concepts, *answer_words])))
    covered = sum(counts[concept] for concept in concepts) / counts.total()
    return {"concepts": len(concepts), "coverage": round(100 * covered, 2)}


def mine_labels(run: StageRun, rows: Rows, concepts: Artefact) -> None:
    """Save the concepts that each question and its answer show to be in the image."""
    concept_ids(rows, concepts.json("concepts"), visible_concepts).save(run.output, "positives")


def mine_negatives(run: StageRun, rows: Rows, concepts: Artefact) -> None:
    """Save the concept that each answer of no or 0 denies."""
    concept_ids(rows, concepts.json("concepts"), absent_concepts).save(run.output, "negatives")


def extract(run: StageRun, tokens: Artefact) -> None:
    """Save the words that the CE takes from each question."""
    extract_words(Tokens.load(tokens)).save(run.output, "extracted")


def concept_ids(rows: Rows, concepts: Sequence[str], rule: _Rule) -> Sequences:
    """Return the indices in `concepts` of those that `rule` finds in each row."""
    index_of = {concept: index for index, concept in enumerate(concepts)}
    return Sequences.of(
        sorted(index_of[concept] for concept in found if concept in index_of)
        for found in _apply_rule(rows, rule)
    )


def _apply_rule(rows: Rows, rule: _Rule) -> Iterator[set[str]]:
    table = rows.read().to_pydict()
    for question, answer in zip(table["question"], table["answer"], strict=True):
        yield rule(words(question), words(answer))
