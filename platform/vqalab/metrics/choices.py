"""Map a free answer to the nearest of a question's choices, by word vectors."""

from collections.abc import Sequence

import numpy as np

from vqalab.data.text import STOP_WORDS, clean_answer, words
from vqalab.data.word_vectors import VectorSource, word_vectors


def as_spelled(answer: str | None, choices: Sequence[str]) -> str | None:
    """Return the choice that differs from `answer` only by case or a full stop, else `answer`."""
    if answer is None or answer in choices:
        return answer
    return next((text for text in choices if clean_answer(text) == clean_answer(answer)), answer)


def find_outside(answers: Sequence[str | None], choices: Sequence[Sequence[str]]) -> dict[int, str]:
    """Return, by row, the answers to choice questions that are not among their choices."""
    rows = enumerate(zip(answers, choices, strict=True))
    return {row: a for row, (a, options) in rows if a is not None and options and a not in options}


def nearest_choices(
    answers: Sequence[str | None], choices: Sequence[Sequence[str]], source: VectorSource | None
) -> list[str | None]:
    """Replace each answer that is not among its choices by the nearest, if `source` is given.

    As in A-OKVQA's own mapping, texts are the mean of their words' vectors, less stop words and
    unknown ones, and a tie goes to the first choice.
    """
    chosen, outside = list(answers), find_outside(answers, choices)
    if source is None or not outside:
        return chosen
    texts = {text for row, answer in outside.items() for text in (answer, *choices[row])}
    words_by_text = {text: [w for w in words(text) if w not in STOP_WORDS] for text in texts}
    vocabulary = ["", *sorted(set().union(*words_by_text.values()))]
    vectors = word_vectors(source, vocabulary)
    row_of = {word: row for row, word in enumerate(vocabulary)}

    def unit_vector(text: str) -> np.ndarray:
        total = vectors[[row_of[word] for word in words_by_text[text]]].sum(0)
        return total / (np.linalg.norm(total) or 1)

    for row, answer in outside.items():
        similarities = np.stack(list(map(unit_vector, choices[row]))) @ unit_vector(answer)
        chosen[row] = choices[row][int(similarities.argmax())]
    return chosen
