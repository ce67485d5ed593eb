"""The decoding loop, for many settings at once. Outputs that agree so far share a forward pass."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from vqalab.decoding.hypotheses import DecodedSequence, DecodingState, Hypothesis
from vqalab.decoding.sampling import sample_tokens
from vqalab.decoding.settings import Decoding
from vqalab.errors import PermanentError


class IncrementalDecoder(Protocol):
    """A model that has encoded some prompts, and predicts their outputs one token at a time."""

    def first_logits(self) -> Tensor:
        """Return the logits [prompts, vocabulary] of the first token."""

    def next_logits(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        """Return the logits [tokens, vocabulary] of the token after each of `tokens`.

        `tokens[i]` continues row `parents[i]` of the previous step. The parents ascend, and a row
        may appear several times or not at all.
        """


class DecodeRequest(NamedTuple):
    """One setting, to be applied to every prompt."""

    setting: Decoding
    seeds: Sequence[int]
    """Each prompt has a seed, from which all of its sample's randomness comes."""


def decode(
    model: IncrementalDecoder, requests: Sequence[DecodeRequest], end_tokens: Collection[int]
) -> list[list[list[DecodedSequence]]]:
    """Return the outputs for each request and each prompt.

    Beam search gives all of its finished beams, with the best first. Other strategies give one.
    """
    states = [
        [DecodingState(setting, seed, [Hypothesis(n)], end_tokens) for n, seed in enumerate(seeds)]
        for setting, seeds in requests
    ]
    active = [state for by_prompt in states for state in by_prompt]
    logits, generators = model.first_logits(), dict[int, torch.Generator]()
    while True:
        _advance(active, logits.float(), generators)
        active = [state for state in active if state.hypotheses]
        if not active:
            return [[state.outputs() for state in by_prompt] for by_prompt in states]
        # Hypotheses that took the same token after the same row share a row of the next step.
        hypotheses = [hypothesis for state in active for hypothesis in state.hypotheses]
        moves = np.array([(hypothesis.row, hypothesis.tokens[-1]) for hypothesis in hypotheses])
        distinct, rows = np.unique(moves, axis=0, return_inverse=True)
        for hypothesis, row in zip(hypotheses, rows.tolist(), strict=True):
            hypothesis.row = row
        logits = model.next_logits(distinct[:, 0].copy(), distinct[:, 1].copy())


def _advance(
    states: Sequence[DecodingState], logits: Tensor, generators: dict[int, torch.Generator]
) -> None:
    """Add a token to every state, in one call for each strategy and temperature."""
    log_probabilities = logits.log_softmax(1)
    if log_probabilities[:, 0].isnan().any():
        raise PermanentError(
            "the model's output is NaN; set train.precision to float32 or bfloat16"
        )
    noise, noise_row_of = _draw_noise(states, logits, generators)
    groups = defaultdict(list)
    for state in states:
        setting = state.setting
        is_greedy = setting.strategy == "beam" and setting.beams == 1  # Transformers does the same.
        groups["greedy" if is_greedy else setting.strategy, setting.temperature].append(state)

    tensor = partial(torch.tensor, device=logits.device)
    for (strategy, temperature), group in groups.items():
        rows = tensor([hypothesis.row for state in group for hypothesis in state.hypotheses])
        if strategy == "beam":
            _advance_beams(group, log_probabilities[rows])
            continue
        if strategy == "greedy":
            tokens = logits[rows].argmax(1)
        else:
            distinct, row_of = rows.unique(return_inverse=True)
            tempered = log_probabilities[distinct]
            if temperature != 1:
                tempered = (tempered / temperature).log_softmax(1)
            cutoffs = tensor([state.setting.cutoff for state in group])
            noise_rows = tensor([noise_row_of[state.seed] for state in group])
            tokens = sample_tokens(tempered, row_of, strategy, cutoffs, noise, noise_rows)
        chosen = log_probabilities[rows, tokens].tolist()
        for state, token, log_probability in zip(group, tokens.tolist(), chosen, strict=True):
            state.extend(token, log_probability)


def _advance_beams(states: Sequence[DecodingState], log_probabilities: Tensor) -> None:
    count = min(max(state.num_candidates for state in states), log_probabilities.shape[1])
    values, tokens = (tensor.cpu().numpy() for tensor in log_probabilities.topk(count))
    end = 0
    for state in states:
        start, end = end, end + len(state.hypotheses)
        state.extend_beams(tokens[start:end], values[start:end])


def _draw_noise(
    states: Sequence[DecodingState], logits: Tensor, generators: dict[int, torch.Generator]
) -> tuple[Tensor, dict[int, int]]:
    """Return this step's uniform random numbers [seeds, vocabulary], and each seed's row.

    Samplers with the same seed get the same numbers, so they often agree and share their work.
    """
    seeds = dict.fromkeys(state.seed for state in states if state.setting.is_random)
    noise = logits.new_empty(len(seeds), logits.shape[1])
    for row, seed in zip(noise, seeds, strict=True):
        if seed not in generators:
            generators[seed] = torch.Generator(logits.device).manual_seed(seed)
        row.uniform_(generator=generators[seed])
    return noise, {seed: row for row, seed in enumerate(seeds)}
