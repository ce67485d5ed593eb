"""Ablations and hyperparameter searches for visual question answering, on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vqalab.errors import InputError

if TYPE_CHECKING:
    from vqalab.api import Results, plan, run
    from vqalab.score_api import Scores, read, score

__all__ = ["InputError", "Results", "Scores", "plan", "read", "run", "score"]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    # Lazy, so that `vqalab --help` and Ray's workers import only what they use.
    if name == "__version__":
        return import_module("importlib.metadata").version("vqalab")
    if name not in __all__:
        raise AttributeError(f"module 'vqalab' has no attribute '{name}'")
    module = "score_api" if name in ("Scores", "read", "score") else "api"
    return getattr(import_module(f"vqalab.{module}"), name)
