"""Turning questions and targets into tokens, and generated tokens back into answers."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from vqalab.data.text import clean_answer
from vqalab.decoding.settings import ANSWER, EXPLAIN, TASKS, Task
from vqalab.models.prompting.replies import SPECIAL_TOKENS, split_by_wording, without_thinking
from vqalab.models.prompting.templates import LETTER, Example, PromptName
from vqalab.models.umae.backbones.base import Tokens, Vlm
from vqalab.models.umae.design import Design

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
        self.asks_for_because = design.finetune == "none" and design.backbone.is_chat
        """Whether a Q→AE output is expected to have that word in place of the separator."""

    def prompt(self, name: PromptName, dataset: int, example: Example) -> Prompt:
        """Fill in a template, after a token for the task and one for the dataset.

        A prompt that is too long loses its objects, from the last. Then it loses the end of the
        question or of whichever other text in it is longest.
        """
        design, warning = self._design, None
        task = TASKS.index(ANSWER if name == LETTER else name)
        added = [-1 - task, -1 - len(TASKS) - dataset] if design.datasets else []
        texts, objects = design.values(name, example), example.objects[: design.most_objects]
        while True:
            tokens = (*added, *self._network.tokenize(design.fill(name, texts, objects)))
            if len(tokens) <= design.max_prompt_tokens or not (objects or any(texts.values())):
                return Prompt(tokens[: design.max_prompt_tokens], warning)
            if objects:
                objects, warning = objects[:-1], LOST_OBJECTS
            else:
                longest = max(texts, key=lambda key: len(texts[key]))
                texts[longest] = texts[longest][: len(texts[longest]) * 19 // 20]
                warning = LOST_WORDS

    def target(self, name: PromptName, answer: str, explanation: str) -> list[int]:
        """Return the output that training teaches, with its end token."""
        tokenize, end = self._network.tokenize_output, self._network.end_tokens[0]
        if name in (ANSWER, LETTER):
            return [*tokenize(answer), end]
        ending = [*tokenize(" ".join(explanation.split())), end]
        return ending if name == EXPLAIN else [*tokenize(answer), *self._separator, *ending]

    def choice(self, task: Task, text: str) -> list[int]:
        """Tokenize a choice as an answer, followed by the end token or the separator."""
        ends_here = task == ANSWER or self._design.finetune == "none"
        closing = self._network.end_tokens[:1] if ends_here else self._separator
        return [*self._network.tokenize_output(clean_answer(text)), *closing]

    def without_thinking(self, tokens: Tokens, warnings: Counter[str]) -> Tokens:
        """Return a chat model's output without its thinking, and count what is taken off it."""
        network = self._network
        if not self._design.backbone.is_chat:
            return tokens
        whole = network.detokenize(tokens, keep_special=True)
        reply = without_thinking(whole, warnings, network.prompt_ending)
        special = {
            network.detokenize([t], True) for t in set(tokens) if not network.detokenize([t])
        }
        if held := [mark for mark in special if mark.strip() and mark in reply]:
            warnings[SPECIAL_TOKENS] += 1
        if reply == whole:
            return tokens
        for mark in held:
            reply = reply.replace(mark, "")
        return network.tokenize_output(reply)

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
            return *split_by_wording(self.text(tokens), choices), False
        return self.parse_answer(tokens), self.text(tokens[index + len(self._separator) :]), True

    def _find_separator(self, tokens: Tokens) -> int | None:
        for index in range(len(tokens)):
            window = list(tokens[index : index + len(self._separator)])
            if window and window == self._separator:
                return index
        return None
