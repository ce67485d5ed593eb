"""The decoding loop, for many settings at once. Outputs that agree so far share a forward pass."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from vqalab.decoding.hypotheses import DecodedSequence, DecodingState, Hypothesis
from vqalab.decoding.sampling import sample_tokens
from vqalab.decoding.settings import Decoding, Strategy
from vqalab.devices.transfer import to_device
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


class _Noise(NamedTuple):
    """One step's uniform random numbers [seeds, vocabulary], and each seed's row among them."""

    values: Tensor
    row_of: dict[int, int]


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
    """Add a token to every state, with one call for each strategy and temperature.

    The candidates of all states come back in one copy, which is the step's only wait for a GPU.
    """
    log_probabilities = logits.log_softmax(1)
    noise = _draw_noise(states, logits, generators)
    groups = defaultdict(list)
    for state in states:
        groups[_strategy(state.setting), state.setting.temperature].append(state)
    on_device = [log_probabilities[:, 0]]
    for group in groups.values():
        on_device += _candidates(group, logits, log_probabilities, noise)
    first_column, *candidates = _to_host(on_device)
    if np.isnan(first_column).any():
        raise PermanentError(
            "the model's output is NaN; set train.precision to float32 or bfloat16"
        )
    for group, tokens, values in zip(
        groups.values(), candidates[::2], candidates[1::2], strict=True
    ):
        _extend(group, tokens.astype(np.int64), values.astype(np.float32))


def _strategy(setting: Decoding) -> Strategy:
    """Return the setting's strategy. As in transformers, a search with one beam is greedy."""
    return "greedy" if setting.strategy == "beam" and setting.beams == 1 else setting.strategy


def _candidates(
    states: Sequence[DecodingState], logits: Tensor, log_probabilities: Tensor, noise: _Noise
) -> tuple[Tensor, Tensor]:
    """Return the tokens that may follow each hypothesis, and their log-probabilities.

    The states have the same strategy and temperature. Both results are [hypotheses, candidates]
    for beam search, and [hypotheses] for the other strategies.
    """
    strategy, temperature = _strategy(states[0].setting), states[0].setting.temperature
    host_rows = np.array([hypothesis.row for state in states for hypothesis in state.hypotheses])
    rows = to_device(host_rows, logits.device)
    if strategy == "beam":
        count = min(max(state.num_candidates for state in states), logits.shape[1])
        values, tokens = log_probabilities[rows].topk(count)
        return tokens, values
    if strategy == "greedy":
        tokens = logits[rows].argmax(1)
    else:
        distinct, row_of = np.unique(host_rows, return_inverse=True)
        tempered = log_probabilities[to_device(distinct, logits.device)]
        if temperature != 1:
            tempered = (tempered / temperature).log_softmax(1)
        cutoffs = np.array([state.setting.cutoff for state in states])
        noise_rows = np.array([noise.row_of[state.seed] for state in states])
        tokens = sample_tokens(tempered, row_of, strategy, cutoffs, noise.values, noise_rows)
    return tokens, log_probabilities[rows, tokens]


def _to_host(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Fetch tensors in one copy, as float64, which holds tokens and float32 exactly."""
    joined = torch.cat([tensor.flatten().double() for tensor in tensors]).cpu()
    parts = joined.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape).numpy() for part, tensor in zip(parts, tensors, strict=True)]


def _extend(states: Sequence[DecodingState], tokens: np.ndarray, values: np.ndarray) -> None:
    """Extend the states with the candidates that `_candidates` gave for them."""
    if tokens.ndim == 1:
        for state, token, value in zip(states, tokens.tolist(), values.tolist(), strict=True):
            state.extend(token, value)
        return
    end = 0
    for state in states:
        start, end = end, end + len(state.hypotheses)
        state.extend_beams(tokens[start:end], values[start:end])


def _draw_noise(
    states: Sequence[DecodingState], logits: Tensor, generators: dict[int, torch.Generator]
) -> _Noise:
    """Samplers with the same seed get the same numbers, so they often agree and share work."""
    seeds = dict.fromkeys(state.seed for state in states if state.setting.is_random)
    noise = logits.new_empty(len(seeds), logits.shape[1])
    for row, seed in zip(noise, seeds, strict=True):
        if seed not in generators:
            generators[seed] = torch.Generator(logits.device).manual_seed(seed)
        row.uniform_(generator=generators[seed])
    return _Noise(noise, {seed: row for row, seed in enumerate(seeds)})
