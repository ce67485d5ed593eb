"""Looking up which stages a workspace already holds."""

from collections.abc import Iterable

from vqalab.store.artefact import Artefact
from vqalab.store.paths import map_in_threads
from vqalab.store.stage import Stage, with_dependencies
from vqalab.store.workspace import Workspace


class StageCache:
    """Finds stages' artefacts, and remembers each answer until it is told to forget it."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._complete: dict[str, Artefact | None] = {}

    def find(self, stage: Stage) -> Artefact | None:
        """Return the stage's artefact, if it is complete and came from the weights stored now."""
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
        """Return what must run before `stages` all have results, by key and dependencies first."""
        return with_dependencies(stages, stop_at=lambda stage: self.result(stage) is not None)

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

    def forget(self, *, only_missing: bool) -> None:
        """Forget earlier lookups, because another command may have added or removed stages."""
        self._complete = {k: found for k, found in self._complete.items() if found and only_missing}

    def remove(self, stage: Stage) -> None:
        """Delete the stage's artefact from the workspace."""
        stage.open(self.workspace).remove()
        self._complete[stage.key] = None
