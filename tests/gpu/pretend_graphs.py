"""CUDA graphs for the pretend card.

As on a real card, recording changes no tensor and may not wait for the device, and a replay runs
no Python: it repeats the recorded operations on the very tensors that they were recorded with.
"""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class PretendGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():  # The card has already seen the calls from Python.
            return self._record(operation, args, kwargs or {})

    def _record(self, operation, args, kwargs):
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        for parameter, value in zip(operation._schema.arguments, args, strict=False):
            if parameter.alias_info and parameter.alias_info.is_write:
                self.overwritten += [(t.detach(), t.clone()) for t in tree_leaves(value)]
        result = operation(*args, **kwargs)
        if not operation.is_view and torch.Tag.inplace_view not in operation.tags:
            # Aliases keep their shapes when a tensor is later transposed in place.
            call = (operation, args, kwargs, result)
            self.calls.append(tree_map_only(torch.Tensor, torch.Tensor.detach, call))
        return result

    def replay(self):
        with torch._C.DisableTorchFunction(), torch._C._AutoDispatchBelowADInplaceOrView():
            for operation, args, kwargs, recorded in self.calls:
                results = tree_leaves(operation(*args, **kwargs))
                for old, new in zip(tree_leaves(recorded), results, strict=True):
                    if isinstance(old, torch.Tensor) and not operation._schema.is_mutable:
                        old.copy_(new)


@contextmanager
def recording(graph, pool=None, capture_error_mode="global"):
    with graph:
        yield
    for tensor, before in reversed(graph.overwritten):
        tensor.data.copy_(before)
    graph.overwritten.clear()
