"""Putting a bundle's weights into a classifier whose words and answers may be other ones."""

from collections.abc import Callable, Mapping, Sequence

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from vqalab.errors import PermanentError
from vqalab.models.classifier.objectives import DEBIASING_HEAD
from vqalab.models.classifier_family import Shape
from vqalab.store.artefact import Artefact
from vqalab.training.loop import WEIGHTS


def continued_network(
    build: Callable[[Shape], nn.Module],
    shape: Shape,
    names: Mapping[str, Sequence[str]],
    start: Mapping[str, Artefact],
) -> nn.Module:
    """Return `build(shape)` with a bundle's weights, matched by word and by answer.

    `names` lists the new network's `words` and `answers`. `start` holds the bundle's lists under
    the same keys, and its `weights`. A word or answer that the bundle lacks keeps its random start.
    """
    network, saved = build(shape), load_file(start["weights"] / WEIGHTS)
    saved = {name: saved[name] for name in saved if not name.startswith(f"{DEBIASING_HEAD}.")}
    weights = network.state_dict()
    if odd := sorted(weights.keys() ^ saved.keys()):
        raise _mismatch(f"the weight {odd[0]} is in only one of the two networks")
    # The axes that run over words or answers are those that grow if there is one more of them.
    axes: dict[str, dict[int, str]] = {name: {} for name in weights}
    for kind in names:
        with torch.random.fork_rng(devices=[]):
            grown = build(shape._replace(**{kind: getattr(shape, kind) + 1})).state_dict()
        for name, weight in weights.items():
            sizes = enumerate(zip(weight.shape, grown[name].shape, strict=True))
            axes[name] |= {axis: kind for axis, (size, larger) in sizes if size != larger}
    theirs = {kind: start[kind].json(kind) for kind in names}
    for name, weight in weights.items():
        changed = {a: (names[k], theirs[k]) for a, k in axes[name].items() if names[k] != theirs[k]}
        _copy_matching(name, weight, saved[name], changed)
    return network


def _copy_matching(
    name: str,
    weight: Tensor,
    saved: Tensor,
    changed: Mapping[int, tuple[Sequence[str], Sequence[str]]],
) -> None:
    """Copy `saved` into `weight`. `changed` has the new and old labels of the axes that differ."""
    expected, is_known = list(weight.shape), torch.tensor(True)
    for axis, (_, old) in changed.items():
        expected[axis] = len(old)
    has_labels = all(weight.shape[axis] == len(new) for axis, (new, _) in changed.items())
    if list(saved.shape) != expected or not has_labels:
        raise _mismatch(f"its {name} is {list(saved.shape)}, and this one's {list(weight.shape)}")
    for axis, (new, old) in changed.items():
        index_of = {label: index for index, label in enumerate(old)}
        indices = torch.tensor([index_of.get(label, -1) for label in new])
        saved = saved.index_select(axis, indices.clamp(min=0))
        is_known = is_known & (indices >= 0).view(-1, *[1] * (weight.dim() - axis - 1))
    weight.copy_(torch.where(is_known, saved, weight))


def _mismatch(cause: str) -> PermanentError:
    return PermanentError(f"model.start_from: the bundle's network is built differently: {cause}")
