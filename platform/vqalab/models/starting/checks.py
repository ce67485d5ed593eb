"""Checking, before any work, that a model can continue from a bundle."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqalab.errors import InputError
from vqalab.store.bundle_index import BundleIndex
from vqalab.store.keys import Keyed


@dataclass(frozen=True)
class StartingPoint:
    """The one model in the bundle that `model.start_from` names."""

    bundle: BundleIndex

    def __post_init__(self) -> None:
        if self.bundle.content["is_ensemble"]:
            raise self.error("is an ensemble; export one of its members")

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of its predictor, whose stages are references for `bundle.part`."""
        return self.bundle.members[0]["arguments"]

    def setting(self, key: str) -> Any:
        """Return the value that it was trained with, for a key such as `model.sizes`."""
        block, name = key.split(".")
        return self.bundle.settings[0][block].get(name)

    def require_same(self, key: str, ours: Any) -> None:
        if (theirs := self.setting(key)) != ours:
            raise self.error(f"has {key}: {_as_yaml(theirs)}, and this model {_as_yaml(ours)}")

    def require_source(
        self, key: str, reference: Mapping[str, Any], ours: Keyed, name: str
    ) -> None:
        """Refuse a pretrained model or word vectors other than those that it was trained with.

        The setting `key` has the value `name`, which gave `ours`. Up to vqalab 0.3, a bundle
        recorded only the name.
        """
        if "source" not in reference:
            self.require_same(key, Path(name).name if Path(name).is_absolute() else name)
        elif reference["source"] != ours.key:
            theirs = reference["source"] if "@" in reference["source"] else self.setting(key)
            raise self.error(f"has {key}: {theirs}, whose files are not those of {name}")

    def error(self, cause: str) -> InputError:
        return InputError(f"model.start_from: {self.bundle.folder} {cause}")


def _as_yaml(value: Any) -> str:
    return str(value).replace("'", "") if isinstance(value, dict | str) else str(value).lower()
