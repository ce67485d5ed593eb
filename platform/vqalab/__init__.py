"""Ablations and hyperparameter searches for visual question answering, on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vqalab.errors import InputError

if TYPE_CHECKING:
    from vqalab.api import Results, plan, run
    from vqalab.bundles.model import Model, load
    from vqalab.job_api import submit
    from vqalab.score_api import Scores, read, score
    from vqalab.serve_api import export

__all__ = [
    "InputError", "Model", "Results", "Scores", "export", "load", "plan", "read", "run", "score",
    "submit",
]  # fmt: skip
_MODULES = {
    **dict.fromkeys(("Results", "plan", "run"), "api"),
    **dict.fromkeys(("Model", "load"), "bundles.model"),
    **dict.fromkeys(("Scores", "read", "score"), "score_api"),
    "export": "serve_api",
    "submit": "job_api",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    # Lazy, so that `vqalab --help` and Ray's workers import only what they use.
    if name == "__version__":
        return import_module("importlib.metadata").version("vqalab")
    if name not in _MODULES:
        raise AttributeError(f"module 'vqalab' has no attribute '{name}'")
    return getattr(import_module(f"vqalab.{_MODULES[name]}"), name)
