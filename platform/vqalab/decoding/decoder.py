"""Decoding many settings at once. Sequences that agree so far share one forward pass."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from vqalab.decoding.paths import Decoded, Path, Search
from vqalab.decoding.sampling import draw
from vqalab.decoding.settings import Decoding
from vqalab.errors import PermanentError


class Steps(Protocol):
    """A model part-way through its outputs for some prompts."""

    def first(self) -> Tensor:
        """Logits [prompts, vocabulary] of the first token."""

    def next(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        """Logits after each of `tokens`, which follows the last step's row in `parents`.

        `parents` ascend; one may appear several times or not at all.
        """


class Request(NamedTuple):
    setting: Decoding
    seeds: Sequence[int]
    """For each prompt. All of a sample's randomness comes from its own seed."""


def decode(
    steps: Steps, requests: Sequence[Request], ends: Collection[int]
) -> list[list[Sequence[Decoded]]]:
    """For each request and prompt, its outputs: one, or all finished beams with the best first."""
    searches = [
        [Search(setting, seed, [Path(prompt)], ends) for prompt, seed in enumerate(seeds)]
        for setting, seeds in requests
    ]
    active = [search for own in searches for search in own]
    logits, generators = steps.first(), dict[int, torch.Generator]()
    while True:
        _advance(active, logits.float(), generators)
        active = [search for search in active if search.paths]
        if not active:
            return [[search.results for search in own] for own in searches]
        paths = [path for search in active for path in search.paths]
        moves = np.array([(path.row, path.tokens[-1]) for path in paths])
        distinct, rows = np.unique(moves, axis=0, return_inverse=True)
        for path, row in zip(paths, rows.tolist(), strict=True):
            path.row = row
        logits = steps.next(distinct[:, 0].copy(), distinct[:, 1].copy())


def _advance(
    searches: Sequence[Search], logits: Tensor, generators: dict[int, torch.Generator]
) -> None:
    log_probabilities = logits.log_softmax(1)
    if log_probabilities[:, 0].isnan().any():
        raise PermanentError(
            "the model's output is NaN; set train.precision to float32 or bfloat16"
        )
    uniform, uniform_row = _uniform(searches, logits, generators)
    groups = defaultdict(list)
    for search in searches:
        setting = search.setting
        is_greedy = setting.strategy == "beam" and setting.beams == 1  # as in transformers
        groups["greedy" if is_greedy else setting.strategy, setting.temperature].append(search)

    def tensor(values: Sequence[float]) -> Tensor:
        return torch.tensor(values, device=logits.device)

    for (strategy, temperature), group in groups.items():
        rows = tensor([path.row for search in group for path in search.paths])
        if strategy == "beam":
            _advance_beams(group, log_probabilities[rows])
            continue
        if strategy == "greedy":
            tokens = logits[rows].argmax(1)
        else:
            distinct, own_rows = rows.unique(return_inverse=True)
            shaped = log_probabilities[distinct]
            shaped = shaped if temperature == 1 else (shaped / temperature).log_softmax(1)
            limits = tensor([search.setting.limit for search in group])
            noise_rows = tensor([uniform_row[search.seed] for search in group])
            tokens = draw(shaped, own_rows, strategy, limits, uniform, noise_rows)
        chosen = log_probabilities[rows, tokens].tolist()
        for search, token, value in zip(group, tokens.tolist(), chosen, strict=True):
            search.take(token, value)


def _advance_beams(searches: Sequence[Search], log_probabilities: Tensor) -> None:
    wanted = min(max(search.candidates_wanted for search in searches), log_probabilities.shape[1])
    values, tokens = (part.cpu().numpy() for part in log_probabilities.topk(wanted))
    end = 0
    for search in searches:
        start, end = end, end + len(search.paths)
        search.take_best(tokens[start:end], values[start:end])


def _uniform(
    searches: Sequence[Search], logits: Tensor, generators: dict[int, torch.Generator]
) -> tuple[Tensor, dict[int, int]]:
    """This step's random numbers, a row for each seed. Samplers that share them often agree."""
    seeds = dict.fromkeys(search.seed for search in searches if search.setting.is_random)
    uniform = logits.new_empty(len(seeds), logits.shape[1])
    for row, seed in zip(uniform, seeds, strict=True):
        if seed not in generators:
            generators[seed] = torch.Generator(logits.device).manual_seed(seed)
        row.uniform_(generator=generators[seed])
    return uniform, {seed: row for row, seed in enumerate(seeds)}
