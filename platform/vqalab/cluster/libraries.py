"""The libraries that a node needs in order to run vqalab."""

from importlib import metadata

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version


def requirements() -> list[Requirement]:
    """Return the libraries that vqalab requires, without those of its extras."""
    listed = map(Requirement, metadata.requires("vqalab") or ())
    return [library for library in listed if not library.marker or library.marker.evaluate()]


def pinned_requirements() -> list[str]:
    """Return them at the installed versions, without tags such as `+cpu` that suit one machine."""
    pinned = requirements()
    for library in pinned:
        library.specifier = SpecifierSet(f"=={Version(metadata.version(library.name)).public}")
    return [str(library) for library in pinned]


def lacking_libraries() -> list[str]:
    """Return the requirements that this Python does not meet."""

    def is_met(requirement: Requirement) -> bool:
        try:
            return requirement.specifier.contains(metadata.version(requirement.name), True)
        except metadata.PackageNotFoundError:
            return False

    return [str(library) for library in requirements() if not is_met(library)]
