"""Top-k, nucleus, typical and plain sampling, for many samplers at once.

A sampler draws one token. It reads one row of the log-probabilities [rows, vocabulary], which
other samplers may read too, and has a cutoff of its own: its k or its p.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

# Most distributions are peaked, so a short partial sort usually holds all that is kept.
_FIRST_SORT_SIZE, _SORT_GROWTH = 64, 24


def kept_tokens(
    log_probabilities: Tensor, rows: Tensor, strategy: str, cutoffs: Tensor
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield the tokens that each sampler may draw, in rounds of ever longer partial sorts.

    A round gives the indices of the samplers that it settled, their candidate tokens
    [samplers, candidates], and a mask of the candidates that they keep. A token that ties with a
    kept one is kept, so the order of a sort never matters.
    """
    vocabulary = log_probabilities.shape[1]
    waiting = torch.arange(len(rows), device=rows.device)
    scores = _typicality(log_probabilities) if strategy == "typical" else log_probabilities
    size = _FIRST_SORT_SIZE + (int(cutoffs.max()) if strategy == "top-k" else 0)
    while len(waiting):
        size = min(size, vocabulary)
        distinct, row_of = rows[waiting].unique(return_inverse=True)
        ranked, tokens = (scores if len(distinct) == len(scores) else scores[distinct]).topk(size)
        if strategy == "top-k":
            last_kept = cutoffs[waiting].long() - 1
        else:
            mass = log_probabilities[distinct[:, None], tokens].exp().cumsum(1)
            last_kept = (mass[row_of] < cutoffs[waiting, None]).sum(1)
        ranked = ranked[row_of]
        kept = ranked >= ranked.gather(1, last_kept.clamp(max=size - 1)[:, None])
        # A sampler that keeps its last candidate may keep more, and needs a longer sort.
        settled = ~kept[:, -1] | (size == vocabulary)
        yield waiting[settled], tokens[row_of[settled]], kept[settled]
        waiting, size = waiting[~settled], size * _SORT_GROWTH


def sample_tokens(
    log_probabilities: Tensor,
    rows: Tensor,
    strategy: str,
    cutoffs: Tensor,
    noise: Tensor,
    noise_rows: Tensor,
) -> Tensor:
    """Draw a token for each sampler, by the Gumbel-max trick on its row of uniform `noise`.

    Inverting the cumulative distribution would let a rounding error in any likely token move
    the draw among the unlikely ones, and so make a sample depend on its batch.
    """
    if strategy == "temperature":
        return (log_probabilities[rows] + _gumbel(noise)[noise_rows]).argmax(1)
    drawn = torch.empty_like(rows)
    for samplers, tokens, kept in kept_tokens(log_probabilities, rows, strategy, cutoffs):
        scores = log_probabilities[rows[samplers, None], tokens]
        scores += _gumbel(noise[noise_rows[samplers, None], tokens])
        best = scores.masked_fill_(~kept, -torch.inf).argmax(1, keepdim=True)
        drawn[samplers] = tokens.gather(1, best)[:, 0]
    return drawn


def _gumbel(uniform: Tensor) -> Tensor:
    return uniform.clamp(min=1e-20).log_().neg_().log_().neg_()


def _typicality(log_probabilities: Tensor) -> Tensor:
    """Score each token by how near its surprise is to the entropy (Meister et al., 2023)."""
    entropy = -log_probabilities.exp().mul_(log_probabilities).nansum(1, keepdim=True)
    return (log_probabilities + entropy).abs_().neg_()
