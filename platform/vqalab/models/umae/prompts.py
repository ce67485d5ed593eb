"""UMAE's inputs and outputs as tokens."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vqalab.data.text import clean_answer
from vqalab.decoding.settings import ANSWER, EXPLAIN, Task
from vqalab.models.umae.backbones.base import Tokens, Vlm
from vqalab.models.umae.design import PLACEHOLDER, TASKS, Design

LOST_OBJECTS = "were too long, and lost objects"
LOST_WORDS = "were too long even without objects, and lost their end"


class Prompt(NamedTuple):
    tokens: tuple[int, ...]
    loss: str | None
    """What happened to it, if it was too long."""


class Parsed(NamedTuple):
    answer: str
    explanation: str
    was_separated: bool


class Prompter:
    def __init__(self, design: Design, network: Vlm) -> None:
        self._design, self._network = design, network
        self._separator = network.output_tokens(design.separator) if design.separator else []

    def prompt(
        self, task: Task, dataset: int, question: str, answer: str, objects: Sequence[str]
    ) -> Prompt:
        """One that is too long loses objects, from the last; then the end of its longer text."""
        design, loss = self._design, None
        own = [-1 - TASKS.index(task), -1 - len(TASKS) - dataset] if design.datasets else []
        texts, objects = {"question": question, "answer": answer}, objects[: design.most_objects]
        while True:
            filled = texts | {"objects": f"objects: {', '.join(objects)}" if objects else ""}
            text = PLACEHOLDER.sub(lambda name: filled[name[1]], design.prompts[task])  # noqa: B023
            tokens = (*own, *self._network.prompt_tokens(" ".join(text.split())))
            if len(tokens) <= design.max_prompt_tokens or not (objects or any(texts.values())):
                return Prompt(tokens[: design.max_prompt_tokens], loss)
            if objects:
                objects, loss = objects[:-1], LOST_OBJECTS
            else:
                longer = max(texts, key=lambda name: len(texts[name]))
                texts[longer], loss = texts[longer][: len(texts[longer]) * 19 // 20], LOST_WORDS

    def output(self, task: Task, answer: str, explanation: str) -> list[int]:
        """What training teaches, with the end token."""
        tokens, end = self._network.output_tokens, self._network.ends[0]
        explained = [] if task == ANSWER else tokens(" ".join(explanation.split()))
        if task == EXPLAIN:
            return [*explained, end]
        return [*tokens(answer), *([] if task == ANSWER else self._separator), *explained, end]

    def choice(self, task: Task, text: str) -> list[int]:
        """A choice as an answer, with the token that would close it."""
        is_closed = task == ANSWER or self._design.finetune == "none"
        closing = self._network.ends[:1] if is_closed else self._separator
        return [*self._network.output_tokens(clean_answer(text)), *closing]

    def answer(self, tokens: Tokens) -> str:
        """Without prompt tokens, a model that knows Q→AE may explain unasked."""
        return clean_answer(self._text(tokens[: self._separator_at(tokens)]))

    def explanation(self, tokens: Tokens) -> str:
        return self._text(tokens)

    def parsed(self, tokens: Tokens, choices: Sequence[str] = ()) -> Parsed:
        """Without a separator, the answer ends at "because", after a choice, or at a full stop."""
        if (place := self._separator_at(tokens)) is not None:
            rest = tokens[place + len(self._separator) :]
            return Parsed(clean_answer(self._text(tokens[:place])), self._text(rest), True)
        text = self._text(tokens)
        return Parsed(*_divided(text, choices), False)

    def _separator_at(self, tokens: Tokens) -> int | None:
        size = len(self._separator)
        places = range(len(tokens) if size else 0)
        return next((n for n in places if list(tokens[n : n + size]) == self._separator), None)

    def _text(self, tokens: Tokens) -> str:
        return " ".join(self._network.text(tokens).split())


def _divided(text: str, choices: Sequence[str]) -> tuple[str, str]:
    words = text.split()
    bare = [word.lower().strip(",.;:") for word in words]
    openings = [
        own for own in map(str.split, map(clean_answer, choices)) if own == bare[: len(own)]
    ]
    if "because" in bare[1:]:
        end = bare.index("because", 1)
        start = end + 1
    elif any(openings):
        end = start = max(map(len, openings))
    else:
        stops = (n for n, word in enumerate(words, 1) if word.endswith((".", ",", ";", ":")))
        end = start = next(stops, len(words))
    return clean_answer(" ".join(words[:end]).rstrip(",;:")), " ".join(words[start:])


def own_answer(predicted: Mapping[str, Any], explains_choice: bool) -> str:
    """The answer that the model explains after giving it."""
    return clean_answer((explains_choice and predicted.get("choice")) or predicted["answer"])


def explained_answer(question: Mapping[str, Any]) -> str:
    """The answer that a question's references explain: its right choice, if it has one."""
    right = question["correct_choice"]
    return clean_answer(question["choices"][right]) if right >= 0 else question["answer"]
