"""Replaying a step as a CUDA graph, since launching a small network's kernels takes most of it."""

from collections.abc import Callable, Hashable
from dataclasses import is_dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

_MOST_GRAPHS = 128


class _Recording(NamedTuple):
    graph: Any
    inputs: list[Tensor]
    result: Tensor


class GraphedFunction:
    """Calls a function of tensors, and replays its kernels when the same shapes come again.

    The arguments may be nested in tuples, dictionaries and dataclasses. The function must depend
    only on their tensors and numbers, must not wait for the device, and must change other tensors
    only in place. Its result is valid until the next call.
    """

    def __init__(self) -> None:
        self._recordings: dict[Hashable, _Recording | None] = {}
        self._buffers: dict[Hashable, Tensor] = {}
        # Only one graph runs at a time, so all of them can use the same memory.
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
        """Return `function(*arguments)`. Every call must pass the same function."""
        leaves: list[Any] = []
        _map_leaves(leaves.append, arguments)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        numbers = (leaf for leaf in leaves if isinstance(leaf, int | float))
        signature = (*(tensor.shape for tensor in tensors), *numbers)
        if signature not in self._recordings:
            # The first call lets the libraries allocate and choose kernels, which no graph may do.
            if len(self._recordings) < _MOST_GRAPHS:
                self._recordings[signature] = None
            return function(*arguments)
        recording = self._recordings[signature] or self._record(function, arguments)
        self._recordings[signature] = recording
        for buffer, tensor in zip(recording.inputs, tensors, strict=True):
            buffer.copy_(tensor)
        recording.graph.replay()
        return recording.result

    def _record(self, function: Callable[..., Tensor], arguments: Any) -> _Recording:
        inputs: list[Tensor] = []

        def to_buffer(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            buffer = self._buffers.setdefault((len(inputs), leaf.shape), torch.empty_like(leaf))
            inputs.append(buffer.copy_(leaf))
            return buffer

        arguments, graph = _map_leaves(to_buffer, arguments), torch.cuda.CUDAGraph()
        # Other threads go on pinning the next batches, which the default mode would forbid.
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            result = function(*arguments)
        return _Recording(graph, inputs, result)


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Return a copy of a nested value, with `function` applied to all that is not a container."""
    if isinstance(value, tuple):
        return tuple(_map_leaves(function, item) for item in value)
    if isinstance(value, dict):
        return {name: _map_leaves(function, item) for name, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **_map_leaves(function, vars(value)))
    return function(value)
