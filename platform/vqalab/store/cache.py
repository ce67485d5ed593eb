"""Looking up which stages a workspace already holds."""

from collections.abc import Iterable

from vqalab.store.artefact import Artefact
from vqalab.store.paths import map_in_threads
from vqalab.store.pieces import Join, Piece
from vqalab.store.stage import Stage, with_dependencies
from vqalab.store.workspace import Workspace


class StageCache:
    """Finds stages' artefacts, and remembers each answer until it is told to forget it."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._complete: dict[str, Artefact | None] = {}
        self._split: dict[str, Stage] = {}
        self.pieces: dict[str, Piece] = {}
        """The pieces into which missing stages have been split, by key."""

    def find(self, stage: Stage) -> Artefact | None:
        """Return the stage's artefact, if it is complete and came from the weights stored now."""
        if isinstance(stage, Piece) and (whole := self.find(stage.whole)):
            return whole
        artefact = self.find_from_any_weights(stage)
        if artefact is None or not stage.models:
            return artefact
        found = {key: self.find_from_any_weights(model) for key, model in stage.models.items()}
        models = {key: model for key, model in found.items() if model}
        return artefact if artefact.is_made_by(models) else None

    def find_from_any_weights(self, stage: Stage) -> Artefact | None:
        """Return the stage's complete artefact, even if its model has been trained again since."""
        if stage.key not in self._complete:
            artefact = stage.open(self.workspace)
            self._complete[stage.key] = artefact if artefact.is_whole() else None
        return self._complete[stage.key]

    def artefact(self, stage: Stage) -> Artefact:
        """Return the artefact of a stage that is known to have run."""
        return self.find(stage) or stage.open(self.workspace)

    def result(self, stage: Stage) -> Artefact | None:
        """Return the stage's artefact, unless it is missing or records a failure."""
        return None if self.permanent_failure(stage) else self.find(stage)

    def permanent_failure(self, stage: Stage) -> str | None:
        """Return the stored reason why the stage cannot succeed, such as a diverged loss."""
        artefact = self.find(stage)
        return artefact.permanent_failure if artefact else None

    def missing(self, stages: Iterable[Stage]) -> dict[str, Stage]:
        """Return what must run before `stages` all have results, by key and dependencies first.

        A stage that is computed in pieces comes as those that are missing, and its `Join`.
        """
        return with_dependencies(stages, lambda s: self.result(s) is not None, self._as_run)

    def pieces_of(self, stage: Stage) -> list[Piece]:
        """Return all the pieces of a stage that is still to be joined, whether stored or not."""
        join = self._as_run(stage)
        return join.pieces if isinstance(join, Join) else []

    def _as_run(self, stage: Stage) -> Stage:
        if stage.split is None or self.find(stage):
            return stage
        if stage.key not in self._split:
            self._split[stage.key] = stage.split(stage)
            pieces = self.pieces_of(stage)
            self.pieces |= {piece.key: piece for piece in pieces}
            self.prefetch(pieces)
        return self._split[stage.key]

    def prefetch(self, stages: Iterable[Stage]) -> None:
        """Look many stages up at once. In an object store, one by one would take minutes."""
        if self.workspace.is_remote:
            unknown = [stage for stage in stages if stage.key not in self._complete]
            map_in_threads(self.find_from_any_weights, unknown)

    def refresh(self, stage: Stage) -> None:
        """Forget a stage that has just run, and its models, which another run may have replaced."""
        stage.open(self.workspace).place.refresh()
        for key in (stage.key, *stage.models):
            self._complete.pop(key, None)
        if isinstance(stage, Piece):
            self.refresh(stage.whole)
        elif isinstance(join := self._split.get(stage.key), Join):  # It has deleted its pieces.
            for piece in join.pieces:
                self._complete.pop(piece.key, None)

    def forget(self, *, only_missing: bool) -> None:
        """Forget earlier lookups, because another command may have added or removed stages."""
        self._complete = {k: found for k, found in self._complete.items() if found and only_missing}

    def remove(self, stage: Stage) -> None:
        """Delete the stage's artefact from the workspace."""
        stage.open(self.workspace).remove()
        self._complete[stage.key] = None
