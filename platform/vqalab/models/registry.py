"""Finding a family by the name that a study gives it."""

import traceback
from pathlib import Path

from vqalab.errors import nearest_hint
from vqalab.models.baselines.families import DeeperLstm, Mcb, Nmn, UpDn
from vqalab.models.baselines.prior import Prior
from vqalab.models.family import Family
from vqalab.models.gvqa.family import Gvqa
from vqalab.models.san.family import San
from vqalab.models.umae.family import Umae
from vqalab.store.user_code import UserCode, import_fresh

FAMILIES: dict[str, type[Family]] = {
    "gvqa": Gvqa,
    "san": San,
    "umae": Umae,
    "prior": Prior,
    **{family.stage: family for family in (DeeperLstm, Mcb, Nmn, UpDn)},
}

ImportedCode = dict[tuple[str, Path], UserCode]
"""By the module's name and the folder in which it was looked for first."""


def find_family(name: str, folder: Path, imported: ImportedCode) -> type[Family]:
    """A built-in family, or `module:Class` from `folder` or Python's path.

    A module that is not yet in `imported` is imported afresh, and added.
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
    except Exception as error:  # the user's code can raise anything
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).is_relative_to(folder)]
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise ValueError(f"cannot load '{name}': {type(error).__name__}: {error}{where}") from None
    if not (isinstance(family, type) and issubclass(family, Family)):
        raise ValueError(f"'{name}' is not a subclass of vqalab.models.family.Family")
    if missing := sorted(family.__abstractmethods__):
        raise ValueError(f"'{name}' lacks the methods {', '.join(missing)}")
    return family
