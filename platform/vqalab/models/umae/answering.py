"""Running UMAE on a batch of questions, with any number of decoding settings."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from vqalab.decoding.decoder import Request, decode
from vqalab.decoding.paths import Decoded
from vqalab.decoding.settings import ANSWER, EXPLAIN, Decoding, Task
from vqalab.models.umae.backbones.base import Vlm
from vqalab.models.umae.design import Design
from vqalab.models.umae.network import output_losses
from vqalab.models.umae.prompts import Prompter
from vqalab.store.keys import derive_seed

_CUT_OFF = "reached the decoder's max_tokens, and were cut off"
_UNSEPARATED = "came without the separator, and were divided by their wording"
_CHOICES_AT_ONCE, _CHOICE_TOKENS_AT_ONCE = 64, 1024
_LONGEST_CHOICE = 256  # in tokens


@dataclass(frozen=True)
class Asked:
    image_id: str
    """The digest of its image. With the question and the seed, it decides a sample."""
    question: str
    choices: Sequence[str] = ()
    objects: Sequence[str] = ()
    answer: str = ""
    """The one to explain."""


@dataclass(frozen=True)
class Replies:
    """One setting's."""

    rows: list[dict[str, Any]]
    mishaps: Counter[str]


class Generator:
    """Call it under autocast and inference mode."""

    def __init__(self, design: Design, network: Vlm, decode_batch: int) -> None:
        self.network, self._prompter = network, Prompter(design, network)
        self._decode_batch = decode_batch

    def reply(
        self,
        task: Task,
        dataset: int,
        asked: Sequence[Asked],
        sights: tuple[Tensor | None, np.ndarray],
        settings: Sequence[tuple[Decoding, int]],
    ) -> list[Replies]:
        """For each of `settings`, which come with their seeds. The prompts are read once."""
        prompts = [
            self._prompter.prompt(task, dataset, own.question, own.answer, own.objects)
            for own in asked
        ]
        read = self.network.read(*sights, [prompt.tokens for prompt in prompts])
        choices = self._choices(task, asked, read)
        seeds = {
            seed: [derive_seed(seed, own.image_id, own.question) for own in asked]
            for seed in {seed for _, seed in settings}
        }
        replies = []
        for group in self._groups([Request(own, seeds[seed]) for own, seed in settings]):
            for outputs in decode(self.network.steps(read), group, self.network.ends):
                mishaps = Counter(prompt.loss for prompt in prompts if prompt.loss)
                mishaps += Counter(_CUT_OFF for best, *_ in outputs if not best.ended)
                rows = [
                    self._worded(task, own, question, mishaps) | chosen
                    for own, question, chosen in zip(outputs, asked, choices, strict=True)
                ]
                replies.append(Replies(rows, mishaps))
        return replies

    def _groups(self, requests: Sequence[Request]) -> Iterator[list[Request]]:
        """So that memory does not grow with the number of settings."""
        group, sequences = list[Request](), 0
        for request in requests:
            own = request.setting.width * len(request.seeds)
            if group and sequences + own > self._decode_batch:
                yield group
                group, sequences = [], 0
            group.append(request)
            sequences += own
        yield group

    def _worded(
        self, task: Task, outputs: Sequence[Decoded], asked: Asked, mishaps: Counter[str]
    ) -> dict[str, Any]:
        prompter, best = self._prompter, outputs[0]
        if task == EXPLAIN:
            return {"explanation": prompter.explanation(best.tokens), "explained": asked.answer}
        if task != ANSWER:
            parsed = prompter.parsed(best.tokens, asked.choices)
            mishaps += Counter({_UNSEPARATED: not parsed.was_separated})
            return {"answer": parsed.answer, "explanation": parsed.explanation}
        confidences: dict[str, float] = {}
        for output in outputs:
            confidences.setdefault(prompter.answer(output.tokens), math.exp(output.log_probability))
        return {
            "answer": next(iter(confidences)),
            "confidence": math.exp(best.log_probability),
            "top_answers": list(confidences),
            "top_confidences": list(confidences.values()),
        }

    def _choices(self, task: Task, asked: Sequence[Asked], read: Any) -> list[dict[str, Any]]:
        """The choice with the lowest perplexity; of equals, the first."""
        pairs = [
            (row, self._prompter.choice(task, text)[:_LONGEST_CHOICE])
            for row, own in enumerate(asked)
            for text in own.choices
        ]
        perplexities: list[list[float]] = [[] for _ in asked]
        size = _CHOICE_TOKENS_AT_ONCE // max((len(own) for _, own in pairs), default=1)
        size = min(size, _CHOICES_AT_ONCE)
        for start in range(0, len(pairs), size):
            rows, outputs = zip(*pairs[start : start + size], strict=True)
            losses = output_losses(self.network, read, np.array(rows), outputs).tolist()
            for row, loss, output in zip(rows, losses, outputs, strict=True):
                perplexities[row].append(math.exp(loss / len(output)))
        return [
            {"choice": own.choices[values.index(min(values))], "perplexities": values}
            if values
            else {}
            for own, values in zip(asked, perplexities, strict=True)
        ]
