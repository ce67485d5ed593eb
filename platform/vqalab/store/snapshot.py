"""What a run read outside the workspace, so that a machine without it can find the results."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from vqalab.store.files import File, HashedFile, hashed
from vqalab.store.keys import key_of
from vqalab.store.pretrained import PackedModel, Pretrained
from vqalab.store.workspace import Workspace


class InputSnapshot:
    """Records what planning learns from files and models outside the workspace, such as digests.

    Keys are made of these values. So `report` and `export` can find a run's results on a machine
    that lacks the data, by taking the values that the run recorded.

    Args:
        workspace: The workspace that remembers files' digests.
        as_written: Each absolute path as the study writes it, which is the same on every machine.
        earlier: The `recorded` values of an earlier run, for the inputs that are absent here.
        revisions: The commit to use of a hub's model, by its name in the study.
    """

    def __init__(
        self,
        workspace: Workspace,
        as_written: Mapping[str, str] | None = None,
        earlier: Mapping[str, Any] | None = None,
        revisions: Mapping[str, str] | None = None,
    ) -> None:
        self._workspace = workspace
        self._as_written, self._earlier = as_written or {}, earlier or {}
        self._revisions = revisions or {}
        self._readings: dict[str, tuple[Sequence[object], object]] = {}
        self.recorded: dict[str, Any] = {}
        self.models: dict[str, Pretrained] = {}
        """The pretrained models that have been asked for, by name."""

    def resolve(
        self, inputs: Sequence[object], role: object, read: Callable[[], Any], is_here: bool = True
    ) -> Any:
        """Record and return `read()`, or the earlier run's value if the inputs are not all here.

        Args:
            inputs: The paths, or names on the hub, that `read` uses.
            role: Any value that tells apart different readings of the same inputs.
            read: Reads the inputs, and returns plain values that JSON can hold.
            is_here: False if the caller already knows that something is absent.
        """
        if (key := self._key(inputs, role)) not in self.recorded:
            paths = (Path(str(name)) for name in inputs)
            is_here = is_here and all(path.is_absolute() and path.exists() for path in paths)
            use_earlier = key in self._earlier and not is_here
            self.recorded[key] = self._earlier[key] if use_earlier else read()
        return self.recorded[key]

    def merged(self, inputs: Sequence[object], role: object, read: Callable[[Any], Any]) -> Any:
        """Record and return `read(earlier value or None)`, for inputs that may be partly here."""
        if (key := self._key(inputs, role)) not in self.recorded:
            self.recorded[key] = read(self._earlier.get(key))
        return self.recorded[key]

    def model(self, name: str) -> Pretrained:
        """Return the pretrained model in a folder or on the hub, pinned to its revision."""

        def read() -> list[str]:
            revision = self._revisions.get(name)
            pinned = f"{name.partition('@')[0]}@{revision}" if revision else name
            model = Pretrained.resolve(pinned, self._workspace)
            return [model.name, model.revision]

        model = Pretrained(*self.resolve([name], "model", read))
        if self._workspace.is_packed:
            model = PackedModel(
                model.name, model.revision, self._workspace.model_configs(model.key)
            )
        self.models[name] = model
        return model

    def file(self, path: Path) -> HashedFile:
        """Return a file with the digest of its content."""
        file = File(str(path))
        digest = self.resolve([path], "file", lambda: hashed(file, self._workspace).digest)
        return HashedFile(file, digest)

    def renamed(self, as_written: Mapping[str, str]) -> dict[str, Any]:
        """Return `recorded` for a copy of the study that writes its inputs in another way."""
        return {_key_of(*self._readings[key], as_written): v for key, v in self.recorded.items()}

    def _key(self, inputs: Sequence[object], role: object) -> str:
        self._readings[key := _key_of(inputs, role, self._as_written)] = inputs, role
        return key


def _key_of(inputs: Sequence[object], role: object, as_written: Mapping[str, str]) -> str:
    return key_of([role, [as_written.get(str(name), str(name)) for name in inputs]])
