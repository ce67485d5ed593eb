"""Layers for any family's network. All of them take plain tensors."""

from typing import Any

import torch
from torch import Tensor, nn

from vqalab.devices.precision import has_onednn


def linear(inputs: int, outputs: int, *, tanh: bool = False, bias: bool = True) -> nn.Linear:
    """Return a linear layer with Glorot's initialisation, scaled up if a `tanh` follows it.

    Torch's default shrinks the signal at each layer. Under it, GVQA's deepest path, from the
    answer loss back to the attention, never leaves chance.
    """
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.xavier_uniform_(layer.weight, nn.init.calculate_gain("tanh" if tanh else "linear"))
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def large_tanh(values: Tensor) -> Tensor:
    """Return the `tanh` of a large tensor.

    On a CPU it uses oneDNN where it can, because torch's own kernel is three to five times slower.
    """
    supported = values.dtype == torch.float32 or (
        values.dtype == torch.bfloat16 and torch.backends.cpu.get_cpu_capability() == "AVX512"
    )
    if values.is_cpu and supported and torch.backends.mkldnn.is_available():
        return _OneDnnTanh.apply(values)
    return values.tanh()


class _OneDnnTanh(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        result = values.to_mkldnn().tanh_().to_dense()
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


def unit_mean_square(values: Tensor) -> Tensor:
    """L2-normalise the last axis, to the scale that Glorot's initialisation expects."""
    return nn.functional.rms_norm(values, values.shape[-1:], eps=1e-12)


class _SequenceReader(nn.RNNBase):
    def read(self, words: Tensor, lengths: Tensor) -> Tensor:
        """Return the state after each sequence's last word.

        Args:
            words: The embedded words [sequences, words, input_size], padded on the right.
            lengths: The length of each sequence. An empty one reads one padding word.

        Returns:
            The states [sequences, hidden_size].
        """
        return self.last(self.states(words), lengths)

    @staticmethod
    def last(states: Tensor, lengths: Tensor) -> Tensor:
        """Pick each sequence's last state out of `states` [sequences, words, hidden_size]."""
        # Padding is on the right, so it cannot reach the state that we pick.
        return states[torch.arange(len(states), device=states.device), (lengths - 1).clamp(min=0)]

    def states(self, words: Tensor) -> Tensor:
        """Return the state after every word [sequences, words, hidden_size]."""
        precision = str(torch.get_autocast_dtype("cpu")).removeprefix("torch.")
        if words.is_cpu and (not torch.is_autocast_enabled("cpu") or has_onednn(precision)):
            return self(words)[0]
        # Under autocast cuDNN runs in float16 even for bfloat16, where no loss scaling guards it.
        # Many CPUs have no 16-bit LSTM. So both cases run in float32.
        with torch.autocast(words.device.type, enabled=False):
            return self(words.float())[0].to(words.dtype)


class LastState(_SequenceReader, nn.LSTM):
    """A one-layer LSTM whose `read` gives one vector for each padded sequence.

    Example:
        lstm = LastState(input_size=300, hidden_size=512)
        question = lstm.read(torch.randn(2, 7, 300), torch.tensor([7, 4]))  # [2, 512]
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        nn.LSTM.__init__(self, input_size, hidden_size, batch_first=True)


class LastGruState(_SequenceReader, nn.GRU):
    """A one-layer GRU with the interface of `LastState`."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        nn.GRU.__init__(self, input_size, hidden_size, batch_first=True)
