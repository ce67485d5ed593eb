"""Ablations and hyperparameter searches for visual question answering, on Ray.

A study is a YAML file, or a dictionary, that names a dataset, a model and the variants to compare.
Its results are kept in a workspace, so nothing is computed twice. `vqalab init DIR` writes example
studies.

- `plan` checks a study and lists its work, and `run` computes it and returns its `Results`.
- `submit` starts the same run as a job on a Ray cluster or on SLURM.
- `export` writes a trained model as a bundle, and `load` opens one as a `Model` to ask.
- `predict` answers a whole table or folder with a bundle.
- `read` returns a dataset's questions, and `score` gives the `Scores` of anyone's predictions.
- `Family`, `ClassifierFamily`, `Output` and `Stage` are for adding your own kind of model.
- `InputError` is raised for a wrong study, dataset or argument.

Example:
    >>> import vqalab
    >>> results = vqalab.run("ablations/quickstart.yaml")
    >>> bundle = vqalab.export("ablations/quickstart.yaml", "best", "my-bundle")
    >>> reply = vqalab.load(bundle).ask("scene.jpg", "What color is the star?")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vqalab.errors import InputError

if TYPE_CHECKING:
    from vqalab.api.jobs import submit
    from vqalab.api.predicting import predict
    from vqalab.api.scoring import Scores, read, score
    from vqalab.api.serving import export
    from vqalab.api.studies import Results, plan, run
    from vqalab.bundles.model import Model, load
    from vqalab.models.classifier_family import ClassifierFamily
    from vqalab.models.family import Family
    from vqalab.models.losses import Output
    from vqalab.store.stage import Stage

__all__ = [
    "ClassifierFamily", "Family", "InputError", "Model", "Output", "Results", "Scores", "Stage",
    "export", "load", "plan", "predict", "read", "run", "score", "submit",
]  # fmt: skip
_MODULES = {
    **dict.fromkeys(("Results", "plan", "run"), "api.studies"),
    **dict.fromkeys(("Model", "load"), "bundles.model"),
    **dict.fromkeys(("Scores", "read", "score"), "api.scoring"),
    "export": "api.serving",
    "predict": "api.predicting",
    "submit": "api.jobs",
    "Family": "models.family",
    "ClassifierFamily": "models.classifier_family",
    "Output": "models.losses",
    "Stage": "store.stage",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `--help` and Ray's workers import little."""
    if name == "__version__":
        return import_module("importlib.metadata").version("vqalab")
    if name not in _MODULES:
        raise AttributeError(f"module 'vqalab' has no attribute '{name}'")
    return getattr(import_module(f"vqalab.{_MODULES[name]}"), name)
