"""Running the few stages that a plan itself depends on, such as reading and splitting the data."""

from collections.abc import Iterable, Sequence

from vqalab.store.artefact import Artefact
from vqalab.store.cache import StageCache
from vqalab.store.integrity import DamagedError
from vqalab.store.paths import map_in_threads
from vqalab.store.run_state import RunState
from vqalab.store.snapshot import InputSnapshot
from vqalab.store.stage import Stage
from vqalab.store.work_item import WorkItem
from vqalab.store.workspace import Workspace


class PlanContext:
    """What code that declares stages may use: the workspace, outside files, and `compute`."""

    def __init__(self, workspace: Workspace, snapshot: InputSnapshot | None = None) -> None:
        self.workspace, self.snapshot = workspace, snapshot or InputSnapshot(workspace)
        self.cache = StageCache(workspace)
        self.state = RunState(self.cache)
        self.used_in_planning: dict[str, Stage] = {}

    def compute(self, stage: Stage) -> Artefact:
        """Return the stage's artefact. What is missing runs now, in this process on the CPU."""
        self.state.request([stage])
        for missing in filter(self.state.is_ready, self.cache.missing([stage]).values()):
            WorkItem.of(missing, workspace=self.workspace).run()
            self.state.record(missing.key)
        self.used_in_planning[stage.key] = stage
        return self.cache.artefact(stage)

    def check_inputs(self, stages: Iterable[Stage]) -> None:
        """Raise a `DamagedError` if computing `stages` would read a damaged stored file."""
        if not (missing := self.cache.missing(stages)):
            return
        # Stages take rows of the data by their content, without naming the stage that holds them.
        inputs = dict(self.used_in_planning)
        for stage in missing.values():
            inputs |= {dependency.key: dependency for dependency in stage.dependencies}
        stored = filter(None, map(self.cache.result, inputs.values()))
        if damaged := [file for files in map_in_threads(_damaged_files, stored) for file in files]:
            raise DamagedError(*damaged)


def _damaged_files(artefact: Artefact) -> Sequence[str]:
    try:
        artefact.check()
    except DamagedError as error:
        return error.files
    return ()
