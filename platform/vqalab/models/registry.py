"""Finding a family by the name that a study or a bundle gives it."""

import traceback
from pathlib import Path
from typing import Any

from vqalab.errors import nearest_hint
from vqalab.models.api.family import Api
from vqalab.models.baselines.families import DeeperLstm, Mcb, Nmn, UpDn
from vqalab.models.baselines.prior import Prior
from vqalab.models.classifier_family import Shape
from vqalab.models.family import Family
from vqalab.models.gvqa.family import Gvqa
from vqalab.models.imported.families import BundleRow, Predictions
from vqalab.models.predictor import Predictor, SharedModels
from vqalab.models.san.family import San
from vqalab.models.umae.family import Umae
from vqalab.store.artefact import Artefact
from vqalab.store.user_code import UserCode, import_fresh

FAMILIES: dict[str, type[Family]] = {
    "gvqa": Gvqa,
    "san": San,
    "umae": Umae,
    "api": Api,
    "prior": Prior,
    "predictions": Predictions,
    "bundle": BundleRow,
    **{family.stage: family for family in (DeeperLstm, Mcb, Nmn, UpDn)},
}

ImportedCode = dict[tuple[str, Path], UserCode]
"""Users' modules, by their name and the folder in which they were first looked for."""


def find_family(name: str, folder: Path, imported: ImportedCode) -> type[Family]:
    """Return a built-in family, or the user's `module:Class` from `folder` or Python's path.

    A module that is not yet in `imported` is imported afresh, and added to it.
    """
    if name in FAMILIES:
        return FAMILIES[name]
    module, colon, attribute = name.partition(":")
    if not colon:
        raise ValueError(
            f"unknown family '{name}'; {nearest_hint(name, FAMILIES)} "
            "(your own is written my_module:MyFamily)"
        )
    if module.endswith(".py"):
        raise ValueError(f"name the module without .py: {module.removesuffix('.py')}:{attribute}")
    try:
        if (module, folder) not in imported:
            imported[module, folder] = import_fresh(module, folder)
        family = getattr(imported[module, folder].modules[module], attribute)
    except Exception as error:  # The user's code can raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        in_folder = [frame for frame in frames if Path(frame.filename).is_relative_to(folder)]
        where = f" ({in_folder[-1].filename}, line {in_folder[-1].lineno})" if in_folder else ""
        raise ValueError(f"cannot load '{name}': {type(error).__name__}: {error}{where}") from None
    if not (isinstance(family, type) and issubclass(family, Family)):
        raise ValueError(f"'{name}' is not a subclass of vqalab.Family")
    if missing := sorted(family.__abstractmethods__):
        raise ValueError(f"'{name}' lacks the methods {', '.join(missing)}")
    return family


def load_classifier(
    models: SharedModels, name: str, family: dict[str, Any], trained: Artefact, **arguments: Any
) -> Predictor:
    """Return the predictor of the built-in `ClassifierFamily` that a bundle names."""
    # Planning imports this module, and must not import torch.
    from vqalab.models.classifier.predictor import network_predictor

    # A bundle's path to word vectors is empty, which must not be taken for the current folder.
    settings = {key: value for key, value in family.items() if key != "word_vectors"}
    classifier: Any = FAMILIES[name](**settings)
    network = classifier.network(Shape(**trained.facts["shape"]))
    return network_predictor(models, network, trained, **arguments)
