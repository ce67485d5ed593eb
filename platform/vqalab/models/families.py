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
from vqalab.store.user_code import import_fresh

FAMILIES: dict[str, type[Family]] = {
    "gvqa": Gvqa,
    "san": San,
    "umae": Umae,
    "prior": Prior,
    **{family.stage: family for family in (DeeperLstm, Mcb, Nmn, UpDn)},
}


def find_family(name: str, folder: Path) -> type[Family]:
    """A built-in family, or `module:Class` from `folder` or Python's path."""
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
        family = getattr(import_fresh(module, folder), attribute)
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
