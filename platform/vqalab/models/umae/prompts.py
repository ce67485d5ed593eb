"""Turning questions and targets into tokens, and generated tokens back into answers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vqalab.data.text import clean_answer
from vqalab.decoding.settings import ANSWER, EXPLAIN, TASKS, Task
from vqalab.models.umae.backbones.base import Tokens, Vlm
from vqalab.models.umae.design import PLACEHOLDER, Design

# A warning ends a sentence of the report that begins with a count, such as "3 of 80".
LOST_OBJECTS = "were too long, and lost objects"
LOST_WORDS = "were too long even without objects, and lost their end"


class Prompt(NamedTuple):
    """A tokenized prompt, with a warning if it had to be shortened."""

    tokens: tuple[int, ...]
    warning: str | None


class Prompter:
    """Writes a network's prompts and targets as its design says, and parses its outputs."""

    def __init__(self, design: Design, network: Vlm) -> None:
        self._design, self._network = design, network
        self._separator = network.tokenize_output(design.separator) if design.separator else []

    def prompt(
        self, task: Task, dataset: int, question: str, answer: str, objects: Sequence[str]
    ) -> Prompt:
        """Fill in the task's template, after a token for the task and one for the dataset.

        A prompt that is too long loses its objects, from the last. Then it loses the end of the
        question or of the answer, whichever is longer.
        """
        design, warning = self._design, None
        added = [-1 - TASKS.index(task), -1 - len(TASKS) - dataset] if design.datasets else []
        texts, objects = {"question": question, "answer": answer}, objects[: design.most_objects]
        while True:
            values = texts | {"objects": f"objects: {', '.join(objects)}" if objects else ""}
            text = PLACEHOLDER.sub(lambda name: values[name[1]], design.prompts[task])  # noqa: B023
            tokens = (*added, *self._network.tokenize(" ".join(text.split())))
            if len(tokens) <= design.max_prompt_tokens or not (objects or any(texts.values())):
                return Prompt(tokens[: design.max_prompt_tokens], warning)
            if objects:
                objects, warning = objects[:-1], LOST_OBJECTS
            else:
                longer = max(texts, key=lambda name: len(texts[name]))
                texts[longer], warning = texts[longer][: len(texts[longer]) * 19 // 20], LOST_WORDS

    def target(self, task: Task, answer: str, explanation: str) -> list[int]:
        """Return the output that training teaches, with its end token."""
        tokenize, end = self._network.tokenize_output, self._network.end_tokens[0]
        if task == ANSWER:
            return [*tokenize(answer), end]
        ending = [*tokenize(" ".join(explanation.split())), end]
        return ending if task == EXPLAIN else [*tokenize(answer), *self._separator, *ending]

    def choice(self, task: Task, text: str) -> list[int]:
        """Tokenize a choice as an answer, followed by the end token or the separator."""
        ends_here = task == ANSWER or self._design.finetune == "none"
        closing = self._network.end_tokens[:1] if ends_here else self._separator
        return [*self._network.tokenize_output(clean_answer(text)), *closing]

    def text(self, tokens: Tokens) -> str:
        """Return an output as text, with single spaces between its words."""
        return " ".join(self._network.detokenize(tokens).split())

    def parse_answer(self, tokens: Tokens) -> str:
        """Return the answer in an output, which ends at the separator if there is one.

        Without prompt tokens, a model that knows Q→AE may explain even when it is not asked to.
        """
        return clean_answer(self.text(tokens[: self._find_separator(tokens)]))

    def parse_joint(self, tokens: Tokens, choices: Sequence[str]) -> tuple[str, str, bool]:
        """Return a Q→AE output's answer and explanation, and whether it had the separator."""
        if (index := self._find_separator(tokens)) is None:
            return *_split_by_wording(self.text(tokens), choices), False
        return self.parse_answer(tokens), self.text(tokens[index + len(self._separator) :]), True

    def _find_separator(self, tokens: Tokens) -> int | None:
        for index in range(len(tokens)):
            window = list(tokens[index : index + len(self._separator)])
            if window and window == self._separator:
                return index
        return None


def _split_by_wording(text: str, choices: Sequence[str]) -> tuple[str, str]:
    """Split a text at "because", else after a choice that opens it, else at a punctuation mark."""
    words = text.split()
    bare = [word.lower().strip(",.;:") for word in words]
    choice_words = (clean_answer(choice).split() for choice in choices)
    openings = [opening for opening in choice_words if opening == bare[: len(opening)]]
    if "because" in bare[1:]:
        end = bare.index("because", 1)
        start = end + 1
    elif any(openings):
        end = start = max(map(len, openings))
    else:
        stops = (n for n, word in enumerate(words, 1) if word.endswith((".", ",", ";", ":")))
        end = start = next(stops, len(words))
    return clean_answer(" ".join(words[:end]).rstrip(",;:")), " ".join(words[start:])


def predicted_answer(prediction: Mapping[str, Any], explains_choice: bool) -> str:
    """Return the answer that the model goes on to explain: its choice, or else what it wrote."""
    choice = prediction.get("choice") if explains_choice else None
    return clean_answer(choice or prediction["answer"])


def gold_answer(question: Mapping[str, Any]) -> str:
    """Return the answer that a question's references explain: its right choice, if it has one."""
    right = question["correct_choice"]
    return clean_answer(question["choices"][right]) if right >= 0 else question["answer"]
