"""What the workspace must keep for a plan, and what the plan's searches can let go."""

from collections.abc import Iterable

from vqalab.store.gc_roots import GcRoots, stage_path
from vqalab.store.stage import Stage, with_dependencies
from vqalab.study.cells import Cell
from vqalab.study.plan import Plan
from vqalab.study.search import TrialRun


class Retention:
    """Protects a plan's stages from `gc`, and deletes its searches' weak trials as it runs."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._cache = plan, plan.cache
        self._roots = GcRoots(plan.workspace, plan.study.name, plan.study.call.id)
        self._recorded_source_count = -1
        self._pruned_checkpoints: set[str] = set()

    def record(self) -> None:
        """Record the stages and checkpoints that `gc` must keep. Call it before they are run."""
        spare = self._spare_stages()
        stages = [stage for key, stage in self._plan.state.requested.items() if key not in spare]
        resumable = {stage.checkpoint_key for stage in stages if self._may_resume(stage)}
        pieces = [piece for stage in stages for piece in self._cache.pieces_of(stage)]
        self._roots.write([*stages, *pieces], resumable - self._spare_checkpoints())

    def record_sources(self) -> None:
        """Store what the plan has read outside the workspace, if it has read anything new."""
        sources = self._plan.context.snapshot.recorded
        if len(sources) > self._recorded_source_count:
            self._plan.folder.record_sources(sources)
            self._recorded_source_count = len(sources)

    def conclude(self) -> None:
        """Release what earlier runs of this call needed. Call it once the report is written.

        Nothing is released while a cell is unfinished, so an edit whose runs fail loses no results.
        """
        self.record()
        if all(map(self._plan.is_finished, self._plan.entries)):
            self._roots.supersede()

    def prune(self) -> None:
        """Delete what this run computed for weak trials, unless another study or run needs it."""
        computed, spare = self._plan.state.computed, self._spare_stages()
        stages = [s for key, s in spare.items() if key in computed and self._cache.find(s)]
        spare_checkpoints = self._spare_checkpoints()
        checkpoints = spare_checkpoints - self._pruned_checkpoints
        if not stages and not checkpoints:
            return
        others = self._roots.of_others()
        needed = {path for roots in others for path in roots.stages}
        for stage in stages:
            if stage_path(stage) not in needed:
                self._cache.remove(stage)
        for key in checkpoints.difference(*(roots.checkpoints for roots in others)):
            self._plan.workspace.remove_checkpoint(key)
        self._pruned_checkpoints = spare_checkpoints

    def _spare_stages(self) -> dict[str, Stage]:
        """Return the stages with weights or a network's outputs that only weak trials use, by key.

        Scores and recorded failures are not spare, because a search is replayed from them.
        """
        searches = self._plan.searches
        scores = [goal for search in searches for run in search.weak for goal in run.goals]
        if not scores:
            return {}
        kept_work = [*self._plan.known_work(), *(run for s in searches for run in s.strong)]
        kept = with_dependencies(goal for work in kept_work for goal in work.goals)
        kept |= {score.key: score for score in scores}
        return {
            key: stage
            for key, stage in with_dependencies(scores).items()
            if stage.kind != "light" and not stage.shared
            if key not in kept and not self._cache.permanent_failure(stage)
        }

    def _spare_checkpoints(self) -> set[str]:
        """Return the keys of early rungs' checkpoints that nothing will resume."""
        plan = self._plan
        if not plan.searches:
            return set()
        runs = [run for search in plan.searches for run in (*search.weak, *search.strong)]
        paused = {stage.checkpoint_key for stage in _trained_stages(runs) if stage.budget}
        open_runs = [run for search in plan.searches if search.waiting_for for run in search.strong]
        open_cells = [e.cell for e in plan.entries if e.cell and not plan.is_finished(e)]
        return paused - {s.checkpoint_key for s in _trained_stages([*open_runs, *open_cells])}

    def _may_resume(self, stage: Stage) -> bool:
        """Whether the stage is a training that is unfinished, or that stops at an early rung."""
        return stage.kind == "training" and bool(stage.budget or not self._cache.find(stage))


def _trained_stages(works: Iterable[Cell | TrialRun]) -> list[Stage]:
    return [stage for work in works for stage in work.model.trained.values()]
