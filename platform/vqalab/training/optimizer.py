"""Optimisers and learning-rate schedules."""

import math

import torch
from torch import Tensor, nn

from vqalab.training.settings import TrainSettings

_SGD_MOMENTUM = 0.9


class Optimizer:
    """Takes steps by the settings. The rate is a function of the step, so it has no state."""

    def __init__(
        self, network: nn.Module, settings: TrainSettings, total_steps: int, device: str
    ) -> None:
        self._settings, self._total_steps = settings, total_steps
        self.parameters = [weight for weight in network.parameters() if weight.requires_grad]
        self.inner = _torch_optimizer(self.parameters, settings)
        self.scaler = torch.amp.GradScaler(
            torch.device(device).type, enabled=settings.precision == "float16"
        )

    def accumulate(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def step(self, step: int) -> None:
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
        self.inner.zero_grad()


def learning_rate(settings: TrainSettings, step: int, total_steps: int) -> float:
    warmup_steps = int(settings.warmup * total_steps)
    if step < warmup_steps:
        factor = (step + 1) / warmup_steps
    else:
        done = (step - warmup_steps) / (total_steps - warmup_steps)
        factors = {
            "constant": 1.0,
            "linear": 1 - done,
            "cosine": (1 + math.cos(math.pi * done)) / 2,
        }
        factor = factors[settings.schedule]
    return settings.lr * factor * settings.lr_decay**step


def _torch_optimizer(
    parameters: list[nn.Parameter], settings: TrainSettings
) -> torch.optim.Optimizer:
    lr, decay = settings.lr, settings.weight_decay
    if settings.optimizer == "adam":
        return torch.optim.AdamW(parameters, lr, weight_decay=decay, fused=True)
    if settings.optimizer == "sgd":
        return torch.optim.SGD(parameters, lr, momentum=_SGD_MOMENTUM, weight_decay=decay)
    return torch.optim.RMSprop(parameters, lr, weight_decay=decay)
