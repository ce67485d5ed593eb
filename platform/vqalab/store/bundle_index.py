"""A bundle's index, as far as a study needs it to take the bundle as an input.

`bundles/format.py` describes the format, and writes and loads it.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from vqalab.errors import InputError
from vqalab.settings import absolute, require_path
from vqalab.store.artefact import Artefact
from vqalab.store.keys import Keyed, key_of
from vqalab.store.snapshot import InputSnapshot
from vqalab.store.stage import Input
from vqalab.store.workspace import Workspace

FORMAT_VERSION = 1
INDEX = "bundle.json"
REFERENCE = "$part"
"""The index refers to a component by a dictionary in which this key holds its folder's name."""


@contextmanager
def opened_index(location: str | Path) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Yield the index's bytes and contents, once every file that it lists has the right size.

    If the block finds the contents malformed, that becomes an `InputError` too.
    """
    require_path(location, "the path of a bundle's folder")
    folder = absolute(location)
    try:
        index = json.loads(text := (folder / INDEX).read_bytes())
        if index["format"] != FORMAT_VERSION:
            raise InputError(
                f"{location}: this bundle has format {index['format']} and this vqalab reads "
                f"format {FORMAT_VERSION}; upgrade vqalab"
            )
        for name, size in index["files"].items():
            if not (file := folder / name).is_file() or file.stat().st_size != size:
                raise InputError(f"{file}: missing or cut short; copy the bundle again")
        yield text, index
    except (FileNotFoundError, NotADirectoryError):
        cause = f"it is not a folder that holds {INDEX}" if folder.exists() else "it does not exist"
        raise InputError(
            f"{location}: not a bundle, since {cause}; `vqalab export` makes one"
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{folder / INDEX}: damaged; copy or export the bundle again") from None


def component_folder(bundle: Path, reference: Mapping[str, Any]) -> Path:
    if not (name := reference[REFERENCE]).isalnum():  # Any other could lead out of the bundle.
        raise ValueError(name)
    return bundle / "parts" / name


@dataclass(frozen=True)
class BundlePart(Input):
    """A stage's result in a bundle, as another stage's argument. It is named by its content."""

    folder: Path

    @property
    def key(self) -> str:
        return self.folder.name

    def open(self, workspace: Workspace) -> Artefact:
        return Artefact.in_folder(self.folder)


@dataclass(frozen=True, eq=False)
class BundleIndex(Keyed):
    """What a bundle's index says, with its references to components left as they are."""

    folder: Path
    content: dict[str, Any]

    @classmethod
    def recorded(cls, folder: Path, snapshot: InputSnapshot) -> "BundleIndex":
        """Read the index, or recall it on a machine that lacks the bundle."""
        return cls(folder, snapshot.resolve([folder], "bundle", lambda: cls.read(folder).content))

    @classmethod
    def read(cls, folder: Path) -> "BundleIndex":
        with opened_index(folder) as (_, index):
            bundle = cls(folder, index["content"])
            if len(bundle.members) != len(bundle.settings) or not bundle.members:
                raise ValueError
            return bundle

    @cached_property
    def key(self) -> str:
        """A hash of all that decides its answers, so that exporting it again changes nothing."""
        models = [{k: v for k, v in member.items() if k != "name"} for member in self.members]
        return key_of([models, self.content["weights"], self.content["vectors"]])

    @property
    def members(self) -> list[dict[str, Any]]:
        """Each member's `name`, `predictor` and `arguments`, as `Bundle.members` describes them."""
        return self.content["members"]

    @property
    def settings(self) -> list[dict[str, Any]]:
        """The blocks of the study that made each member. Paths are cut to their last names."""
        return [model["settings"] for model in self.content["card"]["models"]]

    @property
    def prompt_columns(self) -> tuple[str, ...]:
        """The further columns of a table that its models read."""
        return tuple(sorted({name for m in self.members for name in m.get("columns", ())}))

    @property
    def draws_highlights(self) -> bool:
        """Whether its models learned from images on which VCR's boxes were drawn."""
        return all(settings["model"].get("highlights") for settings in self.settings)

    def part(self, reference: Mapping[str, Any]) -> BundlePart:
        return BundlePart(component_folder(self.folder, reference))

    def require_trust(self, trust_code: bool) -> None:
        """Refuse a bundle that holds code, unless the user has said to run it."""
        if not trust_code and (code := [m["code"] for m in self.members if "code" in m]):
            families = ", ".join(dict.fromkeys(entry["family"] for entry in code))
            folders = dict.fromkeys(str(self.part(entry["folder"]).folder) for entry in code)
            raise InputError(
                f"{self.folder}: this bundle runs its maker's Python code for {families}, and such "
                f"code can do whatever you can. Read it in {', '.join(folders)}. If you trust it, "
                "pass --trust-code, or set trust_code in Python or in a study"
            )
