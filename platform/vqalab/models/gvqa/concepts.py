"""Stages that turn text into concepts: the VCC's vocabulary and labels, and the CE."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from vqalab.data.parts import Rows
from vqalab.data.text import words
from vqalab.data.tokens import Sequences, Tokens
from vqalab.errors import PermanentError
from vqalab.models.classifier.grammar import absent_concepts, asked_about, role_of, visible_concepts
from vqalab.store.artefact import Artefact
from vqalab.store.work_item import StageRun


def choose_concepts(run: StageRun, rows: Rows, answers: Artefact, size: int) -> dict[str, Any]:
    """The most frequent concepts of train, and all the words that clustering needs vectors for."""
    counts = Counter(concept for concepts in _mined(rows) for concept in concepts)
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
    Sequences.of(mined_positives(rows, concepts.json("concepts"))).save(run.output, "positives")


def mine_negatives(run: StageRun, rows: Rows, concepts: Artefact) -> None:
    Sequences.of(mined_negatives(rows, concepts.json("concepts"))).save(run.output, "negatives")


def mined_negatives(rows: Rows, concepts: Sequence[str]) -> Iterator[list[int]]:
    return _numbered(_mined(rows, absent_concepts), concepts)


def mined_positives(rows: Rows, concepts: Sequence[str]) -> Iterator[list[int]]:
    return _numbered(_mined(rows), concepts)


def extract(run: StageRun, tokens: Artefact) -> None:
    extracted_words(Tokens.load(tokens)).save(run.output, "extracted")


def extracted_words(part: Tokens) -> Sequences:
    """The CE: for every question, the words that it would be asking about if it were yes/no."""
    rows = (part.full[row] for row in range(len(part.full)))
    extracted = (
        [row[position] for position in asked_about([part.words[number] for number in row])]
        for row in rows
    )
    return Sequences.of(extracted)


def _mined(rows: Rows, rule: Callable[..., set[str]] = visible_concepts) -> Iterator[set[str]]:
    table = rows.read().to_pydict()
    for question, answer in zip(table["question"], table["answer"], strict=True):
        yield rule(words(question), words(answer))


def _numbered(mined: Iterable[set[str]], concepts: Sequence[str]) -> Iterator[list[int]]:
    number_of = {concept: number for number, concept in enumerate(concepts)}
    for found in mined:
        yield sorted(number_of[concept] for concept in found if concept in number_of)
