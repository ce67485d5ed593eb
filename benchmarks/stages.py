"""Running a plan or chosen stages in this process, to time or check them without Ray."""

from collections.abc import Callable, Iterator, Sequence
from unittest.mock import Mock

from vqalab.cluster.executor import Executor
from vqalab.cluster.graph import StageGraph
from vqalab.cluster.progress import Progress
from vqalab.store.run_state import RunState
from vqalab.store.stage import Stage
from vqalab.store.work_item import ExecutionOptions, Outcomes, WorkItem, group_for_batching
from vqalab.study.plan import Plan, Work
from vqalab.study.retention import Retention


class InProcessDispatcher:
    """Computes every ready stage in this process. A stage's exception reaches the caller."""

    def __init__(self, plan: Plan, graph: StageGraph) -> None:
        self._workspace, self._graph = plan.workspace, graph
        self._started: list[list[Stage]] = []

    @property
    def is_busy(self) -> bool:
        return bool(self._started)

    def dispatch(self) -> None:
        ready = self._graph.ready()
        self._started += group_for_batching(ready)
        for stage in ready:
            self._graph.start(stage)

    def collect(self, timeout: float) -> Iterator[tuple[Sequence[Stage], Outcomes]]:
        while self._started:
            stages = self._started.pop(0)
            (item := WorkItem.of(*stages, workspace=self._workspace)).run()
            yield stages, item.outcomes()

    def report(self, work: Work) -> None:
        """Do nothing, since there is no Tune to tell."""

    def abandon_unfinished(self) -> None:
        """Do nothing, since it keeps nothing for any work."""


def execute_here(
    plan: Plan,
    retention: Retention | None = None,
    after_step: Callable[[Plan], None] = lambda _: None,
) -> Plan:
    """Run the real executor without Ray. Without `retention`, nothing is recorded or pruned."""
    graph = StageGraph(plan)
    dispatcher, retention = InProcessDispatcher(plan, graph), retention or Mock(Retention)
    executor = Executor(plan, graph, dispatcher, retention, Mock(Progress))
    while not executor.is_done:
        executor.step()
        after_step(plan)
    return plan


def run_stages(
    state: RunState,
    stages: Sequence[Stage],
    device: str = "cpu",
    options: ExecutionOptions | None = None,
) -> None:
    """Compute `stages` and their missing dependencies, one work item after another."""
    state.request(stages)
    while ready := list(filter(state.is_ready, state.cache.missing(stages).values())):
        for group in group_for_batching(ready):
            item = WorkItem.of(*group, workspace=state.cache.workspace, options=options)
            item.run("cpu" if item.kind == "light" else device)
            for stage in group:
                state.record(stage.key)
