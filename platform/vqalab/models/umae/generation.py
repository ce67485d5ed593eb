"""Generating answers and explanations for a batch of questions, with many decoding settings."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from vqalab.decoding.decoder import DecodeRequest, decode
from vqalab.decoding.hypotheses import DecodedSequence
from vqalab.decoding.settings import EXPLAIN, JOINT, Decoding, Task
from vqalab.devices.splitting import BatchSplitter
from vqalab.models.prompting.replies import CUT_OFF, as_answer, as_choice
from vqalab.models.prompting.templates import LETTER, Example
from vqalab.models.umae.backbones.base import Tokens, Vlm
from vqalab.models.umae.design import Design
from vqalab.models.umae.network import output_losses
from vqalab.models.umae.prompts import Prompter
from vqalab.models.umae.vision_features import VisionInputs
from vqalab.store.keys import derive_seed

_LONG_LETTER_PROMPT = "were too long with their choices, and were shortened"
_NO_SEPARATOR = "came without the separator, and were divided by their wording"
_CHOICES_PER_PASS, _CHOICE_TOKENS_PER_PASS = 64, 1024
_MAX_CHOICE_TOKENS = 256

_Outputs = Sequence[list[DecodedSequence]]
"""One example's outputs for each setting, with the best first."""


class TextGenerator:
    """Runs one task on a network. Call it under autocast and inference mode.

    With `chooses`, a task that answers also picks one of a question's choices: by its letter if
    the design has a prompt for that, and otherwise by perplexity.
    """

    def __init__(
        self, design: Design, network: Vlm, task: Task, dataset: int, *, chooses: bool = True
    ) -> None:
        self._network, self._prompter = network, Prompter(design, network)
        self._task, self._dataset = task, dataset
        self._shows_choices = "{choices}" in design.prompts[task]
        self._splitter = BatchSplitter()
        self.choice: str | None = None
        """This names the way in which it chooses, if it does."""
        if chooses and task != EXPLAIN:
            self.choice = LETTER if LETTER in design.prompts else "perplexity"

    def generate(
        self,
        examples: Sequence[Example],
        images: VisionInputs,
        settings: Sequence[tuple[Decoding, int]],
        max_hypotheses: int,
    ) -> list[tuple[list[dict[str, Any]], Counter[str]]]:
        """Return each setting's predictions, one for each example, and its counts of warnings.

        Each setting comes with its seed. The prompts are encoded once for all of them, and the
        settings are decoded in groups that follow at most `max_hypotheses` outputs at a time.
        What does not fit in the GPU's memory is split further.
        """
        prompts = [self._prompter.prompt(self._task, self._dataset, item) for item in examples]

        def compute(rows: Sequence[int]) -> Iterable[tuple[dict[str, Any], _Outputs]]:
            encoded = images.select(rows).encode(self._network, [prompts[i].tokens for i in rows])
            part = [examples[row] for row in rows]
            choices = self._choose_by_perplexity(part, encoded)
            return zip(choices, self._decode(part, encoded, settings, max_hypotheses), strict=True)

        choices, by_example = zip(*self._splitter.map(compute, range(len(examples))), strict=True)
        lengths = sorted({setting.max_tokens or 0 for setting, _ in settings})
        letters = self._choose_by_letter(examples, images, lengths, max_hypotheses)
        results = []
        for (setting, _), decoded in zip(settings, zip(*by_example, strict=True), strict=True):
            warnings = Counter(prompt.warning for prompt in prompts if prompt.warning)
            warnings.update(CUT_OFF for best, *_ in decoded if not best.ended)
            predictions = [
                self._parse(outputs, example, warnings) | choice
                for outputs, example, choice in zip(decoded, examples, choices, strict=True)
            ]
            for row, (choice, letter_warnings) in letters[setting.max_tokens or 0].items():
                predictions[row]["choice"] = choice
                warnings.update(letter_warnings)
            results.append((predictions, warnings))
        return results

    def _decode(
        self,
        examples: Sequence[Example],
        encoded: Any,
        settings: Sequence[tuple[Decoding, int]],
        max_hypotheses: int,
    ) -> list[_Outputs]:
        """Return each example's outputs."""
        seeds = {
            seed: [derive_seed(seed, example.image_id, example.question) for example in examples]
            for seed in {seed for _, seed in settings}
        }
        requests = [DecodeRequest(setting, seeds[seed]) for setting, seed in settings]

        def compute(group: Sequence[DecodeRequest]) -> list[list[list[DecodedSequence]]]:
            return decode(self._network.start_decoding(encoded), group, self._network.end_tokens)

        by_setting, splitter = [], BatchSplitter()
        for group in _group_requests(requests, max_hypotheses):
            by_setting += splitter.map(compute, group)
        return list(zip(*by_setting, strict=True))

    def _parse(
        self, outputs: Sequence[DecodedSequence], example: Example, warnings: Counter[str]
    ) -> dict[str, Any]:
        """Turn an example's outputs, with the best first, into the columns of its prediction."""
        prompter = self._prompter
        best = prompter.without_thinking(outputs[0].tokens, warnings)
        if self._task == EXPLAIN:
            return {"explanation": prompter.text(best), "explained": example.answer}
        shown = example.choices if self._shows_choices else ()
        if self._task == JOINT:
            answer, explanation, has_separator = prompter.parse_joint(best, example.choices)
            if not (has_separator or prompter.asks_for_because):
                warnings[_NO_SEPARATOR] += 1
            return {"answer": as_answer(answer, shown), "explanation": explanation}
        confidences: dict[str, float] = {}
        for tokens, log_probability, _ in outputs:
            answer = prompter.parse_answer(prompter.without_thinking(tokens, Counter()))
            confidences.setdefault(as_answer(answer, shown), math.exp(log_probability))
        return {
            "answer": next(iter(confidences)),
            "confidence": math.exp(outputs[0].log_probability),
            "top_answers": list(confidences),
            "top_confidences": list(confidences.values()),
        }

    def _choose_by_letter(
        self,
        examples: Sequence[Example],
        images: VisionInputs,
        lengths: Sequence[int],
        max_hypotheses: int,
    ) -> dict[int, dict[int, tuple[str | None, Counter[str]]]]:
        """Ask for a letter, and return the choices and their warnings by length and by example.

        The reply is greedy whatever the setting, which only limits its length.
        """
        settings = [(Decoding(strategy="greedy", max_tokens=n or None), 0) for n in lengths]
        asked = (row for row, item in enumerate(examples) if item.choices and self.choice == LETTER)
        prompts = {
            row: self._prompter.prompt(LETTER, self._dataset, examples[row]) for row in asked
        }

        def compute(rows: Sequence[int]) -> list[_Outputs]:
            encoded = images.select(rows).encode(self._network, [prompts[i].tokens for i in rows])
            return self._decode([examples[i] for i in rows], encoded, settings, max_hypotheses)

        chosen: dict[int, dict[int, tuple[str | None, Counter[str]]]] = {n: {} for n in lengths}
        for row, outputs in zip(prompts, self._splitter.map(compute, list(prompts)), strict=True):
            for length, (best,) in zip(lengths, outputs, strict=True):
                warnings = Counter([_LONG_LETTER_PROMPT] if prompts[row].warning else [])
                reply = self._prompter.text(self._prompter.without_thinking(best.tokens, Counter()))
                chosen[length][row] = as_choice(reply, examples[row].choices, warnings), warnings
        return chosen

    def _choose_by_perplexity(
        self, examples: Sequence[Example], encoded: Any
    ) -> list[dict[str, Any]]:
        """Return each example's first choice with the lowest perplexity, if it has choices."""
        if self.choice != "perplexity":
            return [{} for _ in examples]
        pairs = [
            (row, self._prompter.choice(self._task, text)[:_MAX_CHOICE_TOKENS])
            for row, example in enumerate(examples)
            for text in example.choices
        ]

        def compute(part: Sequence[tuple[int, Tokens]]) -> list[float]:
            rows, outputs = zip(*part, strict=True)
            return output_losses(self._network, encoded, np.array(rows), outputs, 0).tolist()

        longest = max((len(tokens) for _, tokens in pairs), default=1)
        size = min(_CHOICE_TOKENS_PER_PASS // longest, _CHOICES_PER_PASS)
        losses, splitter = [], BatchSplitter()
        for start in range(0, len(pairs), size):
            losses += splitter.map(compute, pairs[start : start + size])
        perplexities: list[list[float]] = [[] for _ in examples]
        for (row, output), loss in zip(pairs, losses, strict=True):
            perplexities[row].append(math.exp(loss / len(output)))
        return [
            {"choice": example.choices[values.index(min(values))], "perplexities": values}
            if values
            else {}
            for example, values in zip(examples, perplexities, strict=True)
        ]


def _group_requests(requests: Sequence[DecodeRequest], limit: int) -> Iterator[list[DecodeRequest]]:
    """Yield groups within `limit` hypotheses, so that memory does not grow with a sweep's size."""
    group, total = list[DecodeRequest](), 0
    for request in requests:
        hypotheses = request.setting.num_hypotheses * len(request.seeds)
        if group and total + hypotheses > limit:
            yield group
            group, total = [], 0
        group.append(request)
        total += hypotheses
    yield group
