"""Optimisers and learning-rate schedules."""

import math

import torch
from torch import Tensor, nn, optim

from vqalab.training.settings import TrainSettings

_SGD_MOMENTUM = 0.9


class Optimizer:
    """Wraps a torch optimiser with the schedule, the clipping and float16's loss scaling.

    The learning rate is a function of the step, so the schedule has no state to save.
    """

    def __init__(
        self, network: nn.Module, settings: TrainSettings, total_steps: int, device: str
    ) -> None:
        self._settings, self._total_steps = settings, total_steps
        self.parameters = [weight for weight in network.parameters() if weight.requires_grad]
        self.inner = _torch_optimizer(self.parameters, settings)
        is_float16 = settings.precision == "float16"
        self.scaler = torch.amp.GradScaler(torch.device(device).type, enabled=is_float16)

    def accumulate(self, loss: Tensor) -> None:
        """Add the gradients of `loss` to those that the next step will use."""
        self.scaler.scale(loss).backward()

    def step(self, step: int) -> None:
        """Update the weights at the learning rate of this step."""
        settings = self._settings
        for group in self.inner.param_groups:
            group["lr"] = learning_rate(settings, step, self._total_steps)
        self.scaler.unscale_(self.inner)
        if settings.clip_value:
            nn.utils.clip_grad_value_(self.parameters, settings.clip_value)
        if settings.clip_norm:
            nn.utils.clip_grad_norm_(self.parameters, settings.clip_norm)
        self.scaler.step(self.inner)
        self.scaler.update()


def learning_rate(settings: TrainSettings, step: int, total_steps: int) -> float:
    """Return the rate at a step, counted from 0: a linear warmup, and then the schedule."""
    warmup_steps = int(settings.warmup * total_steps)
    progress = (step - warmup_steps) / (total_steps - warmup_steps)
    if step < warmup_steps:
        factor = (step + 1) / warmup_steps
    elif settings.schedule == "cosine":
        factor = (1 + math.cos(math.pi * progress)) / 2
    elif settings.schedule == "linear":
        factor = 1 - progress
    else:
        factor = 1.0
    return settings.lr * factor * settings.lr_decay**step


def _torch_optimizer(parameters: list[nn.Parameter], settings: TrainSettings) -> optim.Optimizer:
    lr, decay = settings.lr, settings.weight_decay
    if settings.optimizer == "adam":
        return optim.AdamW(parameters, lr, weight_decay=decay, fused=True)
    if settings.optimizer == "sgd":
        return optim.SGD(parameters, lr, momentum=_SGD_MOMENTUM, weight_decay=decay)
    return optim.RMSprop(parameters, lr, weight_decay=decay)
