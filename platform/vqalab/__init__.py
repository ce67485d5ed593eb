"""Ablations and hyperparameter searches for visual question answering, on Ray."""

from typing import TYPE_CHECKING, Any

from vqalab.errors import InputError

if TYPE_CHECKING:
    from vqalab.api import Results, plan, run

__all__ = ["InputError", "Results", "plan", "run"]


def __getattr__(name: str) -> Any:
    # Lazy, so that `vqalab --help` and Ray's workers import only what they use.
    if name not in __all__:
        raise AttributeError(f"module 'vqalab' has no attribute '{name}'")
    from vqalab import api

    return getattr(api, name)
