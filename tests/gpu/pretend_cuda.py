"""A pretend CUDA card for a machine without one: `with pretend_cuda(): ...`.

Tensors are real CPU tensors, so values, autograd, LSTMs and optimisers work. A mark on a tensor's
storage says that it is on `cuda:0`. A `TorchFunctionMode` reports that device to Python, passes
the mark on to results, and raises what CUDA raises. Autocast follows CUDA's lists of operations.
Memory and waits for the device are reported through the usual functions of `torch.cuda`.

It has no kernels, streams, Triton (`torch.compile` runs eagerly), NCCL, FSDP or second card.
Its memory counts tensors only, so a real card needs more.
"""

import re
import threading
import warnings
import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch.utils.checkpoint
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.gpu.pretend_graphs import PretendGraph, recording

CUDA = torch.device("cuda", 0)
NAME = "pretend CUDA"
SYNC_WARNING = "called a synchronizing CUDA operation"  # These are torch's words.

_ALLOW_MIXED_DEVICES = {
    "copy_", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "reshape_as",
}  # fmt: skip
_TAKE_LENGTHS_ON_CPU = {"_pack_padded_sequence", "_pad_packed_sequence"}
_RNNS = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
_WAIT_FOR_DEVICE = {
    "item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique",
    "masked_select", "equal", "allclose",
}  # fmt: skip
_CpuGenerator = torch.Generator
_thread = threading.local()


class _Card:
    """The card's memory, and its setting for reporting waits."""

    def __init__(self, memory):
        self.memory, self.fraction, self.used, self.peak = memory, 1.0, 0, 0
        self.warns_of_waits, self.has_faulted = False, False

    def hold(self, value):
        """Put every tensor in `value` on the card, until its storage is freed."""
        for tensor in tree_leaves(value):
            if isinstance(tensor, Tensor) and not _is_on_card(tensor):
                storage = _storage(tensor)
                if self.used + storage.nbytes() > self.memory * self.fraction:
                    raise torch.OutOfMemoryError("CUDA out of memory (pretended)")
                storage.on_pretend_card = True
                self._allocate(storage.nbytes())
                weakref.finalize(storage, self._allocate, -storage.nbytes())
        return value

    def _allocate(self, size):
        self.used += size
        self.peak = max(self.peak, self.used)

    def require_sound(self):
        if self.has_faulted:
            raise torch.AcceleratorError("CUDA error: device-side assert triggered (pretended)")

    def wait(self):
        if self.warns_of_waits:
            warnings.warn(SYNC_WARNING, stacklevel=2)

    def cuda_functions(self):
        """Return this card's versions of the functions in `torch.cuda`."""

        def returning(value):
            return lambda *_, **__: value

        properties = SimpleNamespace(name=NAME, total_memory=self.memory, major=9, minor=0)
        return {
            "is_available": returning(True),
            "init": returning(None),
            "CUDAGraph": PretendGraph,
            "graph": recording,
            "graph_pool_handle": returning(None),
            "device_count": returning(1),
            "current_device": returning(0),
            "set_device": returning(None),
            "device": returning(nullcontext()),
            "synchronize": returning(None),
            "empty_cache": returning(None),
            "manual_seed": returning(None),
            "manual_seed_all": returning(None),
            "get_rng_state": lambda *_: torch.get_rng_state(),
            "set_rng_state": returning(None),
            "is_current_stream_capturing": returning(False),
            "is_bf16_supported": returning(True),
            "get_device_name": returning(NAME),
            "get_device_capability": returning((9, 0)),
            "get_device_properties": returning(properties),
            "mem_get_info": lambda *_: (self.memory - self.used, self.memory),
            "memory_allocated": lambda *_: self.used,
            "memory_reserved": lambda *_: self.used,
            "max_memory_allocated": lambda *_: self.peak,
            "max_memory_reserved": lambda *_: self.peak,
            "reset_peak_memory_stats": lambda *_: setattr(self, "peak", self.used),
            "get_per_process_memory_fraction": lambda *_: self.fraction,
            "set_per_process_memory_fraction": lambda share, *_: setattr(self, "fraction", share),
            "set_sync_debug_mode": lambda mode: setattr(self, "warns_of_waits", mode == "warn"),
        }


@contextmanager
def _computing_on_card(is_on_card):
    """Tell autocast where the running operation is. It is too deep in torch to see the marks."""
    before, _thread.is_on_card = getattr(_thread, "is_on_card", False), is_on_card
    try:
        yield
    finally:
        _thread.is_on_card = before


def _is_on_card(tensor):
    with torch._C.DisableTorchFunction():
        is_dense = tensor.layout == torch.strided
        return is_dense and hasattr(_storage(tensor), "on_pretend_card")


def _storage(tensor):
    while torch._C._functorch.is_batchedtensor(tensor):  # Some masks are built under `vmap`.
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _is_cuda(device):
    return isinstance(device, int) or (device is not None and torch.device(device).type == "cuda")


class _CudaGenerator(_CpuGenerator):
    device = CUDA


class _AnyGenerator(type(_CpuGenerator)):
    """Makes `torch.Generator(device)` return a generator that remembers its device."""

    def __instancecheck__(cls, value):
        return isinstance(value, _CpuGenerator)

    def __call__(cls, device="cpu"):
        return _CudaGenerator() if _is_cuda(device) else _CpuGenerator(device)


class _Mode(TorchFunctionMode):
    """Sees every call of torch, and runs it on the CPU with CUDA's rules."""

    def __init__(self, card, is_backward=False):
        super().__init__()
        self.card, self.is_backward = card, is_backward

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, card, name = dict(kwargs or {}), self.card, getattr(func, "__name__", "")
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("__set__", "_parse_to", "device"):
            return func(*args, **kwargs)
        if name in ("to", "cuda", "cpu", "type_as"):
            return self._moved(name, args, kwargs)
        tensors = [tensor for tensor in tree_leaves((args, kwargs)) if isinstance(tensor, Tensor)]
        starts_on_card = any(map(_is_on_card, tensors))
        if name in ("numpy", "__array__") and starts_on_card:
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu()")
        if starts_on_card and (name == "pin_memory" or "mkldnn" in f"{name}{func}"):
            raise RuntimeError(f"{name}: only for CPU tensors")
        if name == "pin_memory":
            return args[0].clone()
        wanted = kwargs.get("device")
        ends_on_card = starts_on_card if wanted is None else _is_cuda(wanted)
        if _is_cuda(wanted):
            kwargs["device"] = "cpu"
        kwargs.pop("pin_memory", None)
        generator = kwargs.get("generator")
        if generator is not None and isinstance(generator, _CudaGenerator) != ends_on_card:
            raise RuntimeError(f"{name}: the generator is on another device than the tensor")
        if name in ("tensor", "as_tensor", "asarray") and ends_on_card != starts_on_card:
            result = func(*args, **kwargs).clone()
            if result.numel():  # An empty tensor needs no copy.
                card.wait()
            return card.hold(result) if ends_on_card else result
        if not (starts_on_card or ends_on_card):
            return func(*args, **kwargs)

        self._check(name, args, tensors)
        card.require_sound()
        try:
            with _computing_on_card(True):
                result = func(*args, **kwargs)
        except IndexError as error:
            # Only a kernel sees an index that is on the card, and its failure spoils the process.
            card.has_faulted = "index" in str(error) and sum(map(_is_on_card, tensors)) > 1
            card.require_sound()
            raise
        if name in _RNNS and result[0].requires_grad:
            is_training = args[7 if _is_packed(args) else 6]
            if not is_training:
                result[0].register_hook(_refuse_backward)
        if name in _TAKE_LENGTHS_ON_CPU:
            card.hold(result[0])
        elif ends_on_card and name not in _ALLOW_MIXED_DEVICES:
            card.hold(result)
        return result

    def _attribute(self, func, tensor):
        name, value = getattr(func.__self__, "__name__", ""), func(tensor)
        if name in ("device", "is_cuda", "is_cpu", "grad") and _is_on_card(tensor):
            if name == "grad":
                return self.card.hold(value)
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[name]
        return value

    def _moved(self, name, args, kwargs):
        tensor, starts_on_card = args[0], _is_on_card(args[0])
        copy, layout = kwargs.pop("copy", False), kwargs.pop("memory_format", None)
        dtype, non_blocking = None, kwargs.get("non_blocking", False)
        if name in ("cuda", "cpu"):
            ends_on_card = name == "cuda"
        elif len(args) > 1 and isinstance(args[1], Tensor):
            ends_on_card, dtype = _is_on_card(args[1]), args[1].dtype
        else:
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args[1:4], **kwargs)
            if device is not None and device.type == "meta":
                return tensor.to(device, dtype)
            ends_on_card = starts_on_card if device is None else _is_cuda(device)
        moves = ends_on_card != starts_on_card
        if moves and not non_blocking:
            self.card.wait()
        layout = layout or torch.preserve_format
        result = tensor.to(dtype or tensor.dtype, copy=copy or moves, memory_format=layout)
        return self.card.hold(result) if ends_on_card else result

    def _check(self, name, args, tensors):
        """Wait where CUDA waits, and refuse the mixes of devices that it refuses."""
        if name in _WAIT_FOR_DEVICE:
            self.card.wait()
        if name in ("__getitem__", "__setitem__"):
            if not _is_on_card(args[0]):
                indices = filter(torch.is_tensor, tree_leaves(args[1]))
                if any(_is_on_card(index) and index.dim() for index in indices):
                    raise RuntimeError("indices should be on cpu or on the tensor's device")
                return
            for index in args[1] if isinstance(args[1], tuple) else [args[1]]:
                if not torch.is_tensor(index):
                    if isinstance(index, list) or getattr(index, "ndim", 0):
                        self.card.wait()
                elif index.dtype == torch.bool or not _is_on_card(index):
                    self.card.wait()
            return
        if name in _TAKE_LENGTHS_ON_CPU or (name in _RNNS and _is_packed(args)):
            if _is_on_card(args[1]):
                raise RuntimeError("'lengths' argument should be a 1D CPU int64 tensor")
            tensors = [tensor for tensor in tensors if tensor is not args[1]]
        stray = [
            tensor
            for tensor in tensors
            if not _is_on_card(tensor) and tensor.dim() and tensor.numel()
        ]
        if self.is_backward:  # Gradients come from C++, and so lack the mark.
            return
        if stray and name not in _ALLOW_MIXED_DEVICES and any(map(_is_on_card, tensors)):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"cuda:0 and cpu! ({name}, CPU tensor of shape {tuple(stray[0].shape)})"
            )


def _is_packed(args):
    return torch.is_tensor(args[1]) and args[1].dtype == torch.int64


def _refuse_backward(_):
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


def _autocast_kernels():
    """Register autocast by CUDA's lists, which are read from a header that ships with torch."""
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    library = torch.library.Library("aten", "IMPL")
    for policy in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
        body = re.search(rf"#define AT_FORALL_{policy}\(_\)((?:.*\\\n)+.*)", header)[1]
        for name, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", body):
            op = getattr(getattr(torch.ops.aten, name, None), overload or "default", None)
            if op is not None:
                with warnings.catch_warnings(action="ignore"):
                    library.impl(op, partial(_autocast, op, policy), "AutocastCUDA")
    return library


def _autocast(op, policy, *args, **kwargs):
    with torch._C._ExcludeDispatchKeyGuard(DispatchKeySet(DispatchKey.AutocastCUDA)):

        def eligible(tensor):
            return (
                torch.is_tensor(tensor)
                and tensor.is_floating_point()
                and tensor.dtype != torch.float64
            )

        if not getattr(_thread, "is_on_card", False):
            return op(*args, **kwargs)
        dtype = (
            torch.get_autocast_dtype("cuda") if policy == "LOWER_PRECISION_FP" else torch.float32
        )
        if policy == "PROMOTE":
            kinds = {tensor.dtype for tensor in tree_leaves((args, kwargs)) if eligible(tensor)}
            dtype = kinds.pop() if len(kinds) == 1 else torch.float32
        cast = tree_map_only(Tensor, lambda t: t.to(dtype) if eligible(t) else t, (args, kwargs))
        return op(*cast[0], **cast[1])


@contextmanager
def _in_this_thread(card):
    key = DispatchKey.AutocastCUDA  # it stays excluded until torch.autocast("cuda") lifts that
    with torch._C._IncludeDispatchKeyGuard(key), _Mode(card):
        yield


@contextmanager
def pretend_cuda(memory=16 * 2**30):
    """Give this thread, and those that start inside the block, a card with `memory` bytes."""
    import torch._dynamo  # before the patches, which it would take for a real card

    card = _Card(memory)
    run, backward = threading.Thread.run, torch.autograd._engine_run_backward

    join = torch.distributed.init_process_group

    def join_with_gloo(backend=None, **options):
        join("gloo", **options)

    def run_thread(thread):
        with _in_this_thread(card):
            run(thread)

    def run_backward(*args, **kwargs):  # checkpointing runs a forward pass in here
        with _computing_on_card(False), _Mode(card, is_backward=True):
            return backward(*args, **kwargs)

    with ExitStack() as stack:
        stack.callback(_autocast_kernels()._destroy)
        for change in (
            patch.multiple(torch.cuda, **card.cuda_functions()),
            patch.object(torch, "Generator", _AnyGenerator("Generator", (), {})),
            patch.object(torch.backends.cudnn, "is_acceptable", lambda _: False),
            patch.object(torch.autograd, "_engine_run_backward", run_backward),
            patch.dict(  # its hooks run inside an operation, where the device is the real one
                torch.utils.checkpoint._allowed_determinism_checks_to_fns,
                default=lambda tensor: {"shape": tensor.shape, "dtype": tensor.dtype},
            ),
            patch.object(torch.accelerator, "is_available", lambda: False),
            patch.object(torch.accelerator, "current_accelerator", lambda *_, **__: None),
            patch.object(torch.distributed, "init_process_group", join_with_gloo),
            patch.object(threading.Thread, "run", run_thread),
            torch.compiler.set_stance("force_eager"),
            _in_this_thread(card),
        ):
            stack.enter_context(change)
        yield
