"""Running a plan on the connected Ray."""

from collections import Counter
from collections.abc import Sequence

import ray

from vqalab.cluster.hardware import Allocation, Node, local_precision
from vqalab.cluster.progress import Progress
from vqalab.cluster.tasks import Outcomes, run_graph
from vqalab.store.job import Job, in_companies
from vqalab.store.stage import Stage
from vqalab.store.user_code import is_builtin, own_modules
from vqalab.study.plan import Plan, Work
from vqalab.study.schema import Resources


def cluster_nodes() -> list[Node]:
    offered = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(own.get("CPU", 0), own.get("GPU", 0)) for own in offered]


def cluster_allocation(resources: Resources) -> Allocation:
    return Allocation.of(resources, cluster_nodes())


def cluster_precision(resources: Resources) -> str:
    """What `auto` means on the nodes that will train."""
    gpus = cluster_allocation(resources).gpus
    return ray.get(ray.remote(num_gpus=gpus)(local_precision).remote(bool(gpus)))


def execute(plan: Plan, progress: Progress) -> None:
    """Run everything that is missing, a round of the searches at a time."""
    allocation = cluster_allocation(plan.study.outline.resources)
    _send_user_code_along(plan)
    while cells := plan.runnable():
        settled = len(plan.ledger.computed) + len(plan.ledger.errors)
        progress.update()
        _Wave(plan, allocation, progress).run(cells)
        if len(plan.ledger.computed) + len(plan.ledger.errors) == settled:
            raise RuntimeError(f"no stage finished; do all nodes see {plan.ledger.workspace.root}?")
        plan.advance()


def _send_user_code_along(plan: Plan) -> None:
    """By value, workers run the very source that was hashed, and need no copy of its files."""
    for name in {type(row.recipe.model).__module__ for row in plan.study.rows}:
        if not is_builtin(name):
            for module in own_modules(name):
                ray.cloudpickle.register_pickle_by_value(module)


class _Wave:
    """Shared stages run first as tasks, so that no trial ever waits for another."""

    def __init__(self, plan: Plan, allocation: Allocation, progress: Progress) -> None:
        self.ledger, self.allocation, self.progress = plan.ledger, allocation, progress
        self.tuning = plan.study.outline.resources.tuning

    def run(self, work: Sequence[Work]) -> None:
        ledger = self.ledger
        needed = [stage for own in work for stage in ledger.missing(own.goals).values()]
        users = Counter(stage.key for stage in needed)
        shared = ledger.missing(stage for stage in needed if stage.shared or users[stage.key] > 1)
        run_graph(shared, self.job, self.allocation, self.record)

        if trials := self._trials(work):
            from vqalab.cluster.trials import run_trials

            run_trials(trials, self.allocation, ledger.workspace, self.record)

    def _trials(self, work: Sequence[Work]) -> list[list[Job]]:
        """One for each cell. A sweep's scores, which are cheaper together, share one."""
        ledger, trials, pooled = self.ledger, [], []
        for own in work:
            stages = [] if ledger.failure(own.goals) else list(ledger.missing(own.goals).values())
            inputs = {need.key for stage in stages for need in stage.needs}
            free = [s for s in stages if s.together and s.key not in inputs and ledger.is_ready(s)]
            pooled += free
            trials.append([self.job([stage]) for stage in stages if stage not in free])
        return [*filter(None, trials), *([self.job(group)] for group in in_companies(pooled))]

    def job(self, stages: Sequence[Stage]) -> Job:
        return Job.of(*stages, workspace=self.ledger.workspace, tuning=self.tuning)

    def record(self, outcomes: Outcomes) -> None:
        for key, error in outcomes.items():
            self.ledger.record(key, error)
            self.progress.finished(key)
