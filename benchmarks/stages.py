"""Running chosen stages in this process, to time or check them without Ray around them."""

from collections.abc import Sequence

from vqalab.store.run_state import RunState
from vqalab.store.stage import Stage
from vqalab.store.work_item import ExecutionOptions, WorkItem, group_for_batching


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
