"""Running a plan on the connected Ray."""

from contextlib import ExitStack

import ray

from vqalab.cluster.connection import environment
from vqalab.cluster.dispatcher import RayDispatcher
from vqalab.cluster.executor import Executor
from vqalab.cluster.graph import StageGraph
from vqalab.cluster.hardware import Allocation
from vqalab.cluster.mailbox import start_mailbox
from vqalab.cluster.nodes import watching_nodes
from vqalab.cluster.progress import Progress
from vqalab.cluster.stopping import stopping_gently
from vqalab.cluster.tracking import tracker_callbacks
from vqalab.cluster.trials import Trials
from vqalab.cluster.tuner import PlanSearcher, run_tuner
from vqalab.study.plan import Plan
from vqalab.study.retention import Retention


def execute(plan: Plan, retention: Retention, allocation: Allocation, progress: Progress) -> None:
    """Compute everything that the plan lacks, and that no failure blocks."""
    # By value, workers run the very source that was hashed, and need no copy of its files.
    for code in plan.study.reader.user_code.values():
        for name in code.modules.keys() & code.sources.keys():
            ray.cloudpickle.register_pickle_by_value(code.modules[name])
    with ExitStack() as stack:
        stack.enter_context(environment({"MLFLOW_DISABLE_TELEMETRY": "true"}))
        trackers = tracker_callbacks(plan.study, progress.say)
        mailbox = start_mailbox(allocation.on_driver_node)
        stack.callback(ray.kill, mailbox)
        graph = StageGraph(plan)
        trials = Trials(plan, mailbox, allocation.trials_at_once)
        dispatcher = RayDispatcher(plan, graph, trials, allocation, mailbox)
        stack.callback(dispatcher.close)
        stack.enter_context(progress.following(graph, lambda: ray.get(mailbox.statuses.remote())))
        stack.enter_context(stopping_gently(plan.state, progress.say))
        stack.enter_context(watching_nodes(allocation, progress.say))
        executor = Executor(plan, graph, dispatcher, retention, progress)
        run_tuner(PlanSearcher(executor, dispatcher, trials), plan, mailbox, allocation, trackers)
