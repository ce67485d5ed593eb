"""One command's view of the workspace: what was there, what it computed and what failed."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from vqalab.store.artefact import Artefact
from vqalab.store.integrity import DamagedError
from vqalab.store.job import Job, Tuning, in_companies
from vqalab.store.remote_artefact import at_once
from vqalab.store.sources import Sources
from vqalab.store.stage import Stage, ancestry
from vqalab.store.workspace import Workspace


class Ledger:
    def __init__(self, workspace: Workspace, sources: Sources | None = None) -> None:
        self.workspace, self.sources = workspace, sources or Sources(workspace)
        self.asked: dict[str, Stage] = {}
        """Every stage that the command has needed so far, by key."""
        self.computed: set[str] = set()
        self.errors: dict[str, str] = {}
        """Why a stage failed in this command, by key."""
        self._whole: dict[str, Artefact | None] = {}
        self._planned_from: dict[str, Stage] = {}

    def find(self, stage: Stage) -> Artefact | None:
        """The stage's artefact, if it is whole and comes from the models that are there now."""
        artefact = self.if_whole(stage)
        if artefact is None or not stage.models:
            return artefact
        models = {key: found for key, own in stage.models.items() if (found := self.if_whole(own))}
        return artefact if artefact.is_made_by(models) else None

    def if_whole(self, stage: Stage) -> Artefact | None:
        """Whichever models it comes from."""
        if stage.key not in self._whole:
            artefact = stage.open(self.workspace)
            self._whole[stage.key] = artefact if artefact.is_whole() else None
        return self._whole[stage.key]

    def look_ahead(self) -> None:
        """In an object store, one stage after another would take minutes."""
        if self.workspace.is_remote:
            at_once(self.if_whole, [s for key, s in self.asked.items() if key not in self._whole])

    def forget(self, *, only_missing: bool) -> None:
        """For when another command may have computed or removed some stages."""
        self._whole = {key: own for key, own in self._whole.items() if own and only_missing}

    def check_inputs(self, stages: Iterable[Stage]) -> None:
        """Check the bytes of the stored results that computing `stages` would read."""
        if not (missing := self.missing(stages)):
            return
        # Stages take rows of the data by their content, without naming the stage that holds them.
        needs = self._planned_from | {n.key: n for stage in missing.values() for n in stage.needs}

        def damaged_files(artefact: Artefact) -> Sequence[str]:
            try:
                artefact.check()
            except DamagedError as error:
                return error.files
            return ()

        stored = list(filter(None, map(self.result, needs.values())))
        if damaged := [file for files in at_once(damaged_files, stored) for file in files]:
            raise DamagedError(*damaged)

    def discard(self, stage: Stage) -> None:
        stage.open(self.workspace).remove()
        self._whole[stage.key] = None

    def artefact(self, stage: Stage) -> Artefact:
        """Of a stage that is known to have run."""
        return self.find(stage) or stage.open(self.workspace)

    def result(self, stage: Stage) -> Artefact | None:
        """The stage's artefact, if the stage succeeded."""
        return None if self.dead_end(stage) else self.find(stage)

    def dead_end(self, stage: Stage) -> str | None:
        artefact = self.find(stage)
        return artefact.manifest.get("dead_end") if artefact else None

    def ask(self, stages: Iterable[Stage]) -> None:
        self.asked |= ancestry(stages, stop_at=lambda stage: stage.key in self.asked)

    def missing(self, stages: Iterable[Stage]) -> dict[str, Stage]:
        """What has to run before `stages` are all there, inputs first."""
        return ancestry(stages, stop_at=lambda stage: self.result(stage) is not None)

    def failure(self, stages: Iterable[Stage]) -> Stage | None:
        """The first failed stage that keeps `stages` from being computed."""
        return next((stage for stage in self.missing(stages).values() if self.error(stage)), None)

    def error(self, stage: Stage) -> str | None:
        return self.errors.get(stage.key) or self.dead_end(stage)

    def record(self, key: str, error: str | None = None) -> None:
        """Note that a stage has run, here or elsewhere."""
        stage = self.asked[key]
        stage.open(self.workspace).place.refresh()
        for changed in (key, *stage.models):  # another run may have replaced a model
            self._whole.pop(changed, None)
        if error is None:
            self.computed.add(key)
        else:
            self.errors[key] = error

    def recall_errors(self, errors: Mapping[str, str]) -> None:
        """Take over an earlier command's failures, for the stages that are still missing."""
        for key in errors.keys() & self.asked.keys():
            if not self.find(self.asked[key]):
                self.errors[key] = errors[key]

    def compute_here(self, stage: Stage) -> Artefact:
        """Run a stage that planning itself depends on, such as reading the data."""
        self.compute_all_here([stage])
        self._planned_from[stage.key] = stage
        return self.artefact(stage)

    def compute_all_here(
        self, stages: Sequence[Stage], device: str = "cpu", tuning: Tuning | None = None
    ) -> None:
        """One job after another in this process, as far as dead ends allow."""
        self.ask(stages)
        while ready := [stage for stage in self.missing(stages).values() if self.is_ready(stage)]:
            for group in in_companies(ready):
                job = Job.of(*group, workspace=self.workspace, tuning=tuning)
                job.run("cpu" if job.kind == "light" else device)
                for stage in group:
                    self.record(stage.key)

    def is_ready(self, stage: Stage) -> bool:
        """Whether a missing stage can run now."""
        return not self.error(stage) and all(map(self.result, stage.needs))

    def state(self, key: str) -> str | None:
        """`computed`, `cached`, `failed`, or None for a stage that has not run."""
        stage = self.asked[key]
        if self.error(stage):
            return "failed"
        return "computed" if key in self.computed else "cached" if self.find(stage) else None

    def counts(self) -> dict[str, int]:
        states = Counter(map(self.state, self.asked))
        return {state: states[state] for state in ("computed", "cached", "failed")}
