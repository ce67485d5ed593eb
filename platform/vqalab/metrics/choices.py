"""Mapping a free answer to the nearest of a question's choices, by word vectors."""

from collections.abc import Sequence

import numpy as np

from vqalab.data.text import STOP_WORDS, clean_answer, words
from vqalab.data.word_vectors import VectorSource, word_vectors


def as_spelled(answer: str | None, choices: Sequence[str]) -> str | None:
    """The choice that differs from `answer` only by case or a full stop, if there is one."""
    if answer is None or answer in choices:
        return answer
    return next((own for own in choices if clean_answer(own) == clean_answer(answer)), answer)


def count_outside(answers: Sequence[str | None], choices: Sequence[Sequence[str]]) -> int:
    pairs = zip(answers, choices, strict=True)
    return sum(answer is not None and bool(own) and answer not in own for answer, own in pairs)


def nearest_choices(
    answers: Sequence[str | None], choices: Sequence[Sequence[str]], source: VectorSource | None
) -> list[str | None]:
    """An answer that is a choice stands. Without `source`, so does every other.

    As in A-OKVQA's own mapping, texts are the mean of their words' vectors, less stop words and
    unknown ones, and a tie goes to the first choice.
    """
    chosen = list(answers)
    open_ = [(row, a) for row, a in enumerate(answers) if a is not None and a not in choices[row]]
    open_ = [(row, answer) for row, answer in open_ if choices[row]]
    if source is None or not open_:
        return chosen
    texts = {text for row, answer in open_ for text in (answer, *choices[row])}
    content = {text: [word for word in words(text) if word not in STOP_WORDS] for text in texts}
    vocabulary = ["", *sorted({word for own in content.values() for word in own})]
    vectors = word_vectors(source, vocabulary)
    row_of = {word: row for row, word in enumerate(vocabulary)}

    def direction(text: str) -> np.ndarray:
        total = vectors[[row_of[word] for word in content[text]]].sum(0)
        return total / (np.linalg.norm(total) or 1)

    for row, answer in open_:
        similarities = np.stack([direction(choice) for choice in choices[row]]) @ direction(answer)
        chosen[row] = choices[row][int(similarities.argmax())]
    return chosen
