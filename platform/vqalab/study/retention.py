"""What the workspace must keep for a plan, and what the plan's searches can let go."""

from typing import Any

from vqalab.store.gc_roots import GcRoots, stage_path
from vqalab.store.stage import Stage, with_dependencies
from vqalab.study.plan import Plan


class Retention:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._cache, self._workspace = plan, plan.cache, plan.workspace
        self._record = GcRoots(self._workspace, plan.study.name, plan.study.call.id)
        self._sources_noted, self._dropped = -1, set[str]()

    def record(self) -> None:
        """Before the plan's stages run."""
        spare = self._spare()
        stages = [stage for key, stage in self._plan.state.requested.items() if key not in spare]
        ended = self._ended_lineages()
        checkpoint_keys = {
            stage.checkpoint_key for stage in stages if self._may_resume(stage)
        } - ended
        self._record.write(stages, checkpoint_keys)

    def record_sources(self) -> None:
        if len(noted := self._plan.context.snapshot.recorded) > self._sources_noted:
            self._plan.folder.record_sources(noted)
            self._sources_noted = len(noted)

    def conclude(self) -> None:
        """Once the report is written. An edit whose runs fail must not free the old results."""
        self.record()
        if all(map(self._plan.is_finished, self._plan.entries)):
            self._record.supersede()

    def prune(self) -> None:
        """Free what this run made for the weaker trials of its searches, unless others need it."""
        computed, spare = self._plan.state.computed, self._spare()
        made = [own for key, own in spare.items() if key in computed and self._cache.find(own)]
        ended = self._ended_lineages() - self._dropped
        if not made and not ended:
            return
        records = self._record.of_others()
        needed = {stage for own in records for stage in own.stages}
        for stage in made:
            if stage_path(stage) not in needed:
                self._cache.remove(stage)
        for checkpoint_key in ended.difference(*(own.checkpoints for own in records)):
            self._workspace.checkpoint(checkpoint_key).remove()
        self._dropped = self._ended_lineages()

    def _spare(self) -> dict[str, Stage]:
        """Weights and outputs of the weaker trials. Their scores stay, for the search to replay."""
        plan = self._plan
        weak = with_dependencies(
            goal for own in plan.searches for cell in own.weak for goal in cell.goals
        )
        if not weak:
            return {}
        strong = [*plan.known_work(), *(cell for own in plan.searches for cell in own.strong)]
        used = with_dependencies(goal for own in strong for goal in own.goals)
        scores = {goal.key for own in plan.searches for cell in own.weak for goal in cell.goals}
        return {
            key: stage
            for key, stage in weak.items()
            if stage.kind != "light"
            and not stage.shared
            and not self._cache.permanent_failure(stage)
            if key not in used and key not in scores
        }

    def _ended_lineages(self) -> set[str]:
        """Of the checkpoints that searches' early rungs left, those that nothing will continue."""
        if not (searches := self._plan.searches):
            return set()
        going_on: list[Any] = [cell for own in searches if own.waiting_for for cell in own.strong]
        going_on += [cell for own in searches for cell in own.waiting_for]
        going_on += [s.cell for s in self._plan.entries if s.cell and not self._plan.is_finished(s)]
        paused = (
            own for s in searches for c in (*s.weak, *s.strong) for own in c.model.trained.values()
        )
        continued = {
            stage.checkpoint_key for cell in going_on for stage in cell.model.trained.values()
        }
        return {stage.checkpoint_key for stage in paused if stage.budget} - continued

    def _may_resume(self, stage: Stage) -> bool:
        return stage.kind == "training" and bool(stage.budget or not self._cache.find(stage))
