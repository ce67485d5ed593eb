"""Whether a node sees the workspace, the data and the libraries that the driver sees."""

import os
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from vqalab.cluster.libraries import lacking_libraries
from vqalab.errors import InputError
from vqalab.metrics.settings import ScoreSettings
from vqalab.metrics.text.scorers import missing_components
from vqalab.store.leases import lease_file
from vqalab.store.workspace import Workspace

# NFS may show another machine's new file only after a moment.
_PATIENCE_SECONDS = 5


@dataclass(frozen=True)
class NodeRequirements:
    """What the driver sends to a node, for it to compare with what it sees itself."""

    workspace: Workspace
    sizes: Mapping[str, int | None]
    """The size of each input on the driver, by path."""
    scorers: Collection[ScoreSettings]

    @classmethod
    def of(
        cls, workspace: Workspace, paths: Iterable[Path], scorers: Collection[ScoreSettings] = ()
    ) -> "NodeRequirements":
        return cls(workspace, {str(path): _size(path) for path in paths}, scorers)

    def problems(self, node: str) -> list[str]:
        problems = [
            f"node {node} does not see {path} as the driver does; every node needs it at that path"
            for path, size in self.sizes.items()
            if _size(Path(path)) != size
        ]
        problems += [f"node {node} lacks {library}" for library in lacking_libraries()]
        for settings in self.scorers:
            missing = missing_components(settings).items()
            problems += [f"node {node}: {metric}: {reason}" for metric, reason in missing]
        try:
            require_workspace(self.workspace, node)
        except InputError as error:
            problems.append(str(error))
        return problems


@cache
def require_workspace(workspace: Workspace, node: str) -> None:
    """Refuse a node that does not see this run's lease, and so has another folder of that name."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    try:
        while workspace.owner and not lease_file(workspace).exists():
            if time.monotonic() > deadline:
                raise FileNotFoundError
            time.sleep(0.5)
            lease_file(workspace).refresh()
    except (OSError, InputError) as error:
        cause = f" ({error})" if str(error) else ""
        raise InputError(
            f"node {node} does not see the workspace {workspace.root}{cause}; put it on a disk "
            "that all nodes share, or on S3"
        ) from None


def _size(path: Path) -> int | None:
    """Return a file's size, or whether a folder has entries: an empty one may be a failed mount."""
    try:
        if not path.is_dir():
            return path.stat().st_size
        with os.scandir(path) as entries:
            return int(any(entries))
    except OSError:
        return None
