"""Which tokens each sampling strategy keeps, and drawing one of them."""

from collections.abc import Iterator

import torch
from torch import Tensor

# Most distributions are peaked, so a short partial sort usually holds all that is kept.
_FIRST_SORT, _SORT_GROWTH = 64, 24


def kept_tokens(
    log_probabilities: Tensor, rows: Tensor, strategy: str, limits: Tensor
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For samplers that each read one of `rows`, with `limits` as their k or p.

    Yields some of the samplers' numbers, each one's candidate tokens, and which of those it keeps.
    A token that ties with a kept one is kept, so the order of a sort never matters.
    """
    vocabulary = log_probabilities.shape[1]
    waiting = torch.arange(len(rows), device=rows.device)
    merit = _typicality(log_probabilities) if strategy == "typical" else log_probabilities
    size = _FIRST_SORT + (int(limits.max()) if strategy == "top-k" else 0)
    while len(waiting):
        size = min(size, vocabulary)
        distinct, own = rows[waiting].unique(return_inverse=True)
        ranked, tokens = (merit if len(distinct) == len(merit) else merit[distinct]).topk(size)
        if strategy == "top-k":
            last = limits[waiting].long() - 1
        else:
            mass = log_probabilities[distinct[:, None], tokens].exp().cumsum(1)
            last = (mass[own] < limits[waiting, None]).sum(1)
        ranked = ranked[own]
        kept = ranked >= ranked.gather(1, last.clamp(max=size - 1)[:, None])
        settled = ~kept[:, -1] | (size == vocabulary)
        yield waiting[settled], tokens[own[settled]], kept[settled]
        waiting, size = waiting[~settled], size * _SORT_GROWTH


def draw(
    log_probabilities: Tensor,
    rows: Tensor,
    strategy: str,
    limits: Tensor,
    uniform: Tensor,
    uniform_rows: Tensor,
) -> Tensor:
    """One token for each sampler, by the Gumbel-max trick on its row of `uniform`.

    Inverting the cumulative distribution would let a rounding error in any likely token move
    the draw among the unlikely ones, and so make a sample depend on its batch.
    """
    if strategy == "temperature":
        return (log_probabilities[rows] + _gumbel(uniform)[uniform_rows]).argmax(1)
    drawn = torch.empty_like(rows)
    for samplers, tokens, kept in kept_tokens(log_probabilities, rows, strategy, limits):
        scores = log_probabilities[rows[samplers, None], tokens]
        scores += _gumbel(uniform[uniform_rows[samplers, None], tokens])
        best = scores.masked_fill_(~kept, -torch.inf).argmax(1, keepdim=True)
        drawn[samplers] = tokens.gather(1, best)[:, 0]
    return drawn


def _gumbel(uniform: Tensor) -> Tensor:
    return uniform.clamp(min=1e-20).log_().neg_().log_().neg_()


def _typicality(log_probabilities: Tensor) -> Tensor:
    """Highest where a token's surprise is nearest to the entropy (Meister et al., 2023)."""
    entropy = -log_probabilities.exp().mul_(log_probabilities).nansum(1, keepdim=True)
    return (log_probabilities + entropy).abs_().neg_()
