"""Explain why a file's accuracy may be low even though its model knows the answers."""

import re
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.metrics.answers import Texts

_TOKEN = r"(</?s>|<\|[\w▁-]+\|>|<(eos|pad|end_of_turn|end_of_utterance|unk)>|\[(SEP|PAD|EOS)\])"
_EXTRA_TEXT = {
    "end in a model's special token": re.compile(rf"({_TOKEN}\s{{0,3}}){{1,500}}$"),
    "begin with a model's special token": re.compile(rf"^\s*({_TOKEN}\s*)+"),
    "hold reasoning or tags": re.compile(r"^.*</think>|^.*<answer>|</answer>.*", re.DOTALL),
    "begin with a lead-in, such as 'Answer:'": re.compile(
        r"^.*\b(answer:|assistant:|the answer is:?)", re.DOTALL | re.IGNORECASE
    ),
    "go on after their first line": re.compile(r"(?<=\S)[ \t]{0,3}\n.*", re.DOTALL),
}
_WORDY_RATIO = 3  # Answers are wordy if they are this many times as long as the references.


def low_score_hints(
    answers: Texts, labels: pa.Table, accuracy: float, rescore: Callable[[Texts], float]
) -> Iterator[str]:
    """Cut each kind of extra text from the answers in turn, and yield a hint if accuracy rises.

    Empty and wordy answers get a hint too. The reported score never changes.
    """
    for description, pattern in _EXTRA_TEXT.items():
        cut = [pattern.sub("", a).strip() if a and pattern.search(a) else a for a in answers]
        if count := sum(new != old for new, old in zip(cut, answers, strict=True)):
            if (cut_accuracy := rescore(cut)) > accuracy:
                yield (
                    f"{count:,} of {len(answers):,} answers {description}; without that, accuracy "
                    f"would be {cut_accuracy:.2f}."
                )
            answers, accuracy = cut, cut_accuracy
    if blank := sum(answer is not None and not answer.strip() for answer in answers):
        yield f"{blank:,} of {len(answers):,} answers are empty."
    if hint := wordiness_hint(pa.array(answers, pa.string()), labels["answer"]):
        yield hint


def wordiness_hint(answers: pa.Array, references: pa.Array) -> str | None:
    """Say so if a typical answer has several times as many words as a typical reference."""
    answer_length, reference_length = _median_words(answers), _median_words(references)
    if answer_length <= _WORDY_RATIO * reference_length:
        return None
    return (
        f"A typical answer has {answer_length:.0f} words and a typical reference "
        f"{reference_length:.0f}; only whole answers are compared."
    )


def _median_words(texts: pa.Array) -> float:
    return pc.quantile(pc.count_substring_regex(texts.fill_null(""), r"\S+"))[0].as_py()
