"""The libraries that a node needs in order to run vqalab."""

from importlib import metadata

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version


def requirements() -> list[Requirement]:
    listed = map(Requirement, metadata.requires("vqalab") or ())
    return [own for own in listed if own.marker is None or own.marker.evaluate()]


def pinned_requirements() -> list[str]:
    """Without local tags such as `+cpu`, which suit this machine alone."""
    pinned = requirements()
    for own in pinned:
        own.specifier = SpecifierSet(f"=={Version(metadata.version(own.name)).public}")
    return [str(own) for own in pinned]


def lacking_libraries() -> list[str]:
    def is_met(requirement: Requirement) -> bool:
        try:
            return requirement.specifier.contains(metadata.version(requirement.name), True)
        except metadata.PackageNotFoundError:
            return False

    return [str(own) for own in requirements() if not is_met(own)]
