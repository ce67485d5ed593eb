"""Copies the example study files, which ship in the wheel."""

import shlex
from pathlib import Path

from vqalab.errors import InputError

_FILES = ("ablations/*.yaml", "experiments/*.yaml", "serve/*.yaml", "cluster.yaml")


def write_examples(target: Path) -> list[str]:
    """Copy the examples into `target`, never over an existing file. Return the lines to print."""
    package = Path(__file__).parents[1]
    # In a checkout they lie at the top of the repository instead.
    root = package / "examples" if (package / "examples").is_dir() else package.parents[1]
    lines = []
    for source in sorted(file for pattern in _FILES for file in root.glob(pattern)):
        copy = target / source.relative_to(root)
        if copy.exists():
            lines.append(f"kept  {copy}")
            continue
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(source.read_bytes())
        except OSError as error:
            raise InputError(f"{copy}: {error.strerror}") from None
        lines.append(f"wrote {copy}")
    quickstart = shlex.quote(str(target / "ablations" / "quickstart.yaml"))
    return [*lines, f"Next: vqalab run {quickstart}"]
