"""Generating answers and explanations for a batch of questions, with many decoding settings."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from vqalab.decoding.decoder import DecodeRequest, decode
from vqalab.decoding.hypotheses import DecodedSequence
from vqalab.decoding.settings import EXPLAIN, JOINT, Decoding, Task
from vqalab.devices.splitting import BatchSplitter
from vqalab.models.umae.backbones.base import Tokens, Vlm
from vqalab.models.umae.design import Design
from vqalab.models.umae.network import output_losses
from vqalab.models.umae.prompts import Prompter
from vqalab.models.umae.vision_features import VisionInputs
from vqalab.store.keys import derive_seed

_CUT_OFF = "reached the decoder's max_tokens, and were cut off"
_NO_SEPARATOR = "came without the separator, and were divided by their wording"
_CHOICES_PER_PASS, _CHOICE_TOKENS_PER_PASS = 64, 1024
_MAX_CHOICE_TOKENS = 256

_Outputs = Sequence[list[DecodedSequence]]
"""One example's outputs for each setting, with the best first."""


class Example(NamedTuple):
    """A question to answer or to explain, with all that goes into its prompt."""

    image_id: str
    """This is the image's digest. With the question and the seed, it decides a sample."""
    question: str
    objects: Sequence[str]
    choices: Sequence[str] = ()
    answer: str = ""
    """QA→E explains this answer."""


class TextGenerator:
    """Runs one task on a network. Call it under autocast and inference mode."""

    def __init__(self, design: Design, network: Vlm, task: Task, dataset: int) -> None:
        self._network, self._prompter = network, Prompter(design, network)
        self._task, self._dataset = task, dataset
        self._splitter = BatchSplitter()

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
        task, dataset = self._task, self._dataset
        prompts = [
            self._prompter.prompt(task, dataset, example.question, example.answer, example.objects)
            for example in examples
        ]

        def compute(rows: Sequence[int]) -> Iterable[tuple[dict[str, Any], _Outputs]]:
            encoded = images.select(rows).encode(self._network, [prompts[i].tokens for i in rows])
            part = [examples[row] for row in rows]
            choices = self._choose(part, encoded)
            return zip(choices, self._decode(part, encoded, settings, max_hypotheses), strict=True)

        choices, by_example = zip(*self._splitter.map(compute, range(len(examples))), strict=True)
        results = []
        for decoded in zip(*by_example, strict=True):
            warnings = Counter(prompt.warning for prompt in prompts if prompt.warning)
            warnings.update(_CUT_OFF for best, *_ in decoded if not best.ended)
            predictions = [
                self._parse(outputs, example, warnings) | choice
                for outputs, example, choice in zip(decoded, examples, choices, strict=True)
            ]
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
        prompter, best = self._prompter, outputs[0]
        if self._task == EXPLAIN:
            return {"explanation": prompter.text(best.tokens), "explained": example.answer}
        if self._task == JOINT:
            answer, explanation, has_separator = prompter.parse_joint(best.tokens, example.choices)
            if not has_separator:
                warnings[_NO_SEPARATOR] += 1
            return {"answer": answer, "explanation": explanation}
        confidences: dict[str, float] = {}
        for tokens, log_probability, _ in outputs:
            confidences.setdefault(prompter.parse_answer(tokens), math.exp(log_probability))
        return {
            "answer": next(iter(confidences)),
            "confidence": math.exp(best.log_probability),
            "top_answers": list(confidences),
            "top_confidences": list(confidences.values()),
        }

    def _choose(self, examples: Sequence[Example], encoded: Any) -> list[dict[str, Any]]:
        """Return each example's first choice with the lowest perplexity, if it has choices."""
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
