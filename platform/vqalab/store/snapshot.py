"""What a run read outside the workspace, so that a machine without it can find the results."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from vqalab.store.files import File, HashedFile, hashed
from vqalab.store.keys import key_of
from vqalab.store.pretrained import Pretrained
from vqalab.store.workspace import Workspace


class InputSnapshot:
    def __init__(
        self,
        workspace: Workspace,
        as_written: Mapping[str, str] | None = None,
        earlier: Mapping[str, Any] | None = None,
    ) -> None:
        """`spellings` give paths as the study writes them, which is the same on every machine.

        What is absent here is taken from `earlier`, the `noted` of a run.
        """
        self._workspace, self._as_written, self._earlier = (
            workspace,
            as_written or {},
            earlier or {},
        )
        self.recorded: dict[str, Any] = {}

    def resolve(
        self,
        places: Sequence[object],
        role: object,
        read: Callable[[], Any],
        *,
        is_here: bool = True,
    ) -> Any:
        """The plain values that `read` gets from `places`: paths, or names on the hub."""
        key = self._key(places, role)
        if key not in self.recorded:
            paths = (Path(str(place)) for place in places)
            is_here = is_here and all(own.is_absolute() and own.exists() for own in paths)
            self.recorded[key] = (
                self._earlier[key] if key in self._earlier and not is_here else read()
            )
        return self.recorded[key]

    def merged(self, places: Sequence[object], role: object, read: Callable[[Any], Any]) -> Any:
        """The same for what may be here in part. `read` gets the earlier values, or None."""
        if (key := self._key(places, role)) not in self.recorded:
            self.recorded[key] = read(self._earlier.get(key))
        return self.recorded[key]

    def _key(self, places: Sequence[object], role: object) -> str:
        return key_of([role, [self._as_written.get(str(place), str(place)) for place in places]])

    def model(self, name: str) -> Pretrained:
        def read() -> list[str]:
            model = Pretrained.resolve(name, self._workspace)
            return [model.name, model.revision]

        return Pretrained(*self.resolve([name], "model", read))

    def file(self, path: Path) -> HashedFile:
        file = File(str(path))
        digest = self.resolve([path], "file", lambda: hashed(file, self._workspace).digest)
        return HashedFile(file, digest)
