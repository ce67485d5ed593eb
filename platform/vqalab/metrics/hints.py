"""Why a file's accuracy may have collapsed, though its model knows the answers."""

import re
from collections.abc import Callable, Iterator
from statistics import median

import pyarrow as pa

from vqalab.metrics.answers import Texts

_TOKEN = r"(</?s>|<\|[\w▁-]+\|>|<(eos|pad|end_of_turn|end_of_utterance|unk)>|\[(SEP|PAD|EOS)\])"
_SURPLUS = {
    "end in a model's special token": re.compile(rf"({_TOKEN}\s{{0,3}}){{1,500}}$"),
    "begin with a model's special token": re.compile(rf"^\s*({_TOKEN}\s*)+"),
    "hold reasoning or tags": re.compile(r"^.*</think>|^.*<answer>|</answer>.*", re.DOTALL),
    "begin with a lead-in, such as 'Answer:'": re.compile(
        r"^.*\b(answer:|assistant:|the answer is:?)", re.DOTALL | re.IGNORECASE
    ),
    "go on after their first line": re.compile(r"(?<=\S)[ \t]{0,3}\n.*", re.DOTALL),
}
_WORDY = 3  # times as many words as the references


def collapse_hints(
    answers: Texts, labels: pa.Table, accuracy: float, rescore: Callable[[Texts], float]
) -> Iterator[str]:
    """Each surplus is cut in turn, and named if accuracy rises. The reported score stays."""
    for description, pattern in _SURPLUS.items():
        cut = [pattern.sub("", a).strip() if a and pattern.search(a) else a for a in answers]
        if count := sum(new != old for new, old in zip(cut, answers, strict=True)):
            if (without := rescore(cut)) > accuracy:
                yield (
                    f"{count:,} of {len(answers):,} answers {description}; without that, accuracy "
                    f"would be {without:.2f}."
                )
            answers, accuracy = cut, without
    if blank := sum(answer is not None and not answer.strip() for answer in answers):
        yield f"{blank:,} of {len(answers):,} answers are empty."
    ours = median(len((answer or "").split()) for answer in answers)
    theirs = median(len(answer.split()) for answer in labels["answer"].to_pylist())
    if ours > _WORDY * theirs:
        yield (
            f"A typical answer has {ours:.0f} words and a typical reference {theirs:.0f}; only "
            "whole answers are compared."
        )
