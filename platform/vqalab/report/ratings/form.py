"""The page on which people rate explanations. Nothing in it says whose an explanation is."""

import base64
import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from vqalab.data.image_refs import ImageRef
from vqalab.data.parts import Part
from vqalab.data.text import clean_answer
from vqalab.errors import InputError
from vqalab.report.formats import render_page
from vqalab.report.ratings.files import FORMAT, SCALE, SHORTCOMINGS, Page, PageQuestion
from vqalab.report.ratings.sample import (
    Explanation,
    question_id,
    references_for,
    right_answer,
    sample_explanations,
)
from vqalab.report.summary import RowSummary
from vqalab.store.keys import key_of
from vqalab.store.paths import map_in_threads
from vqalab.study.records import JsonDict

_MAX_QUESTIONS, _IMAGE_SIDE = 2000, 640
_WRONG_OPTIONS, _COMMON_ANSWERS = 2, 20


class Form(NamedTuple):
    html: str
    page: Page
    sizes: list[int]
    """How many explanations of each row it holds."""


def write_form(summaries: Sequence[RowSummary], seed: int, size: int) -> Form:
    """Return the page for the first run of each row, with the dataset's explanations mixed in."""
    explanations = defaultdict[str, dict[str, Explanation]](dict)
    shown, images, sizes = {}, {}, []
    common_answers = cache(_common_answers)
    for summary in summaries:
        tested, files = summary.test_parts[0], summary.cells[0].data.images.files
        sample = sample_explanations(tested, seed, size)
        sizes.append(len(sample))
        for explanation in (*sample, *references_for(sample, seed)):
            question = explanation.question
            explanations[id := question_id(question)][explanation.id] = explanation
            if id not in shown:
                identity = question["image"], question["entities"], question["entity_names"]
                images[key_of(identity)] = ImageRef(files[question["image"]], *identity)
                options = _options(question, common_answers(tested.dataset.split.test), seed)
                shown[id] = {"id": id, "text": question["question"], "image": key_of(identity)}
                shown[id] |= {"options": options, "right": options.index(right_answer(question))}
    if not shown:
        raise InputError("no row answers a test question rightly, so there is nothing to rate")
    if len(shown) > _MAX_QUESTIONS:
        raise InputError(
            f"the page would have {len(shown):,} questions, and the limit is {_MAX_QUESTIONS:,}; "
            "lower --questions, or choose rows with --variant"
        )
    # The sampling order would put the weaker rows' questions last.
    questions = [shown[id] for id in _shuffled(list(shown), seed)]
    checks = {}
    for entry in questions:
        by_id = explanations[entry["id"]]
        ids = _shuffled(list(by_id), seed)
        entry["explanations"] = [
            {"id": id, "answer": by_id[id].answer, "text": by_id[id].text} for id in ids
        ]
        checks[entry["id"]] = PageQuestion(right=entry["right"], explanations=ids)
    page = Page(seed=seed, size=size, questions=checks)
    data = {"format": FORMAT, "page": page.id, "scale": SCALE[::-1], "questions": questions}
    data |= {"shortcomings": list(SHORTCOMINGS.items())}
    jpegs = dict(zip(images, map_in_threads(_encode, images.values()), strict=True))
    return Form(render_page("rate", data=data | {"images": jpegs}), page, sizes)


def _shuffled(texts: Sequence[str], *seed: object) -> list[str]:
    """Order texts by their hashes, so that no trace is left of the order that they came in."""
    return sorted(texts, key=lambda text: key_of([seed, text]))


def _options(question: JsonDict, common: dict[str | None, list[str]], seed: int) -> list[str]:
    """Return the question's choices, or else its answer among wrong ones of its question type."""
    if question["correct_choice"] >= 0:
        return list(dict.fromkeys(question["choices"]))
    right = set(map(clean_answer, (question["answer"], *question["answers"])))
    alike, others = (
        _shuffled([a for a in common[kind] if clean_answer(a) not in right], seed, question["id"])
        for kind in (question["question_type"], None)
    )
    wrong = list(dict.fromkeys([*alike, *others]))[:_WRONG_OPTIONS]
    return _shuffled([question["answer"], *wrong], seed, question["id"], "options")


def _common_answers(test: Part) -> dict[str | None, list[str]]:
    """Return the commonest answers of each question type, and under None those of all."""
    counts = defaultdict[str | None, Counter[str]](Counter)
    columns = test.select("question_type", "answer").read().to_pydict().values()
    for kind, answer in zip(*columns, strict=True):
        counts[kind][answer] += 1
        counts[None][answer] += 1
    return {kind: [a for a, _ in c.most_common(_COMMON_ANSWERS)] for kind, c in counts.items()}


def _encode(reference: ImageRef) -> str:
    try:
        image = reference.load()
    except InputError as error:
        raise InputError(
            f"raters need the test images, which `data.images` names: {error}"
        ) from None
    image.thumbnail((_IMAGE_SIDE, _IMAGE_SIDE))
    image.save(stream := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(stream.getvalue()).decode()
