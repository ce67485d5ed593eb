"""Top-k, nucleus, typical and plain sampling, for many samplers at once.

A sampler draws one token. It reads one row of the log-probabilities [rows, vocabulary], which
other samplers may read too, and has a cutoff of its own: its k or its p. The samplers' rows and
cutoffs stay on the host, so that nothing here waits for a GPU.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from vqalab.devices.transfer import to_device

# Most distributions are peaked, so a short partial sort usually holds all that is kept.
_FIRST_SORT_SIZE, _SORT_GROWTH = 64, 24


def kept_tokens(
    log_probabilities: Tensor, rows: np.ndarray, strategy: str, cutoffs: np.ndarray
) -> Iterator[tuple[np.ndarray, Tensor, Tensor]]:
    """Yield the tokens that each sampler may draw, in rounds of ever longer partial sorts.

    A round gives the indices of the samplers that it settled, their candidate tokens
    [samplers, candidates], and a mask of the candidates that they keep. A token that ties with a
    kept one is kept, so the order of a sort never matters.
    """
    vocabulary = log_probabilities.shape[1]
    tensor = partial(to_device, device=log_probabilities.device)
    waiting = np.arange(len(rows))
    scores = _typicality(log_probabilities) if strategy == "typical" else log_probabilities
    size = _FIRST_SORT_SIZE + (int(cutoffs.max()) if strategy == "top-k" else 0)
    if not scores.is_cpu:  # Asking whether a partial sort was long enough would mean a wait.
        size = vocabulary
    while len(waiting):
        size = min(size, vocabulary)
        distinct, row_of = map(tensor, np.unique(rows[waiting], return_inverse=True))
        ranked, tokens = (scores if len(distinct) == len(scores) else scores[distinct]).topk(size)
        if strategy == "top-k":
            last_kept = tensor(cutoffs[waiting]).long() - 1
        else:
            mass = log_probabilities[distinct[:, None], tokens].exp().cumsum(1)
            last_kept = (mass[row_of] < tensor(cutoffs[waiting, None]).to(mass.dtype)).sum(1)
        ranked = ranked[row_of]
        kept = ranked >= ranked.gather(1, last_kept.clamp(max=size - 1)[:, None])
        if size == vocabulary:
            yield waiting, tokens[row_of], kept
            return
        # A sampler that keeps its last candidate may keep more, and needs a longer sort.
        settled = ~kept[:, -1].numpy()
        yield waiting[settled], tokens[row_of[settled]], kept[settled]
        waiting, size = waiting[~settled], size * _SORT_GROWTH


def sample_tokens(
    log_probabilities: Tensor,
    rows: np.ndarray,
    strategy: str,
    cutoffs: np.ndarray,
    noise: Tensor,
    noise_rows: np.ndarray,
) -> Tensor:
    """Draw a token for each sampler, by the Gumbel-max trick on its row of uniform `noise`.

    Inverting the cumulative distribution would let a rounding error in any likely token move
    the draw among the unlikely ones, and so make a sample depend on its batch.
    """
    tensor = partial(to_device, device=log_probabilities.device)
    if strategy == "temperature":
        return (log_probabilities[tensor(rows)] + _gumbel(noise)[tensor(noise_rows)]).argmax(1)
    drawn = log_probabilities.new_empty(len(rows), dtype=torch.long)
    for samplers, tokens, kept in kept_tokens(log_probabilities, rows, strategy, cutoffs):
        scores = log_probabilities[tensor(rows[samplers, None]), tokens]
        scores += _gumbel(noise[tensor(noise_rows[samplers, None]), tokens])
        best = scores.masked_fill_(~kept, -torch.inf).argmax(1, keepdim=True)
        drawn[tensor(samplers)] = tokens.gather(1, best)[:, 0]
    return drawn


def _gumbel(uniform: Tensor) -> Tensor:
    return uniform.clamp(min=1e-20).log_().neg_().log_().neg_()


def _typicality(log_probabilities: Tensor) -> Tensor:
    """Score each token by how near its surprise is to the entropy (Meister et al., 2023)."""
    entropy = -log_probabilities.exp().mul_(log_probabilities).nansum(1, keepdim=True)
    return (log_probabilities + entropy).abs_().neg_()
