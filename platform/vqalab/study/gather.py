"""Turning a live plan into the plain records that the report reads."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from vqalab.data.features import BOXES
from vqalab.metrics.scoring import unrounded_metrics
from vqalab.store.cache import StageCache
from vqalab.store.keys import key_of
from vqalab.store.stage import with_dependencies
from vqalab.study.cell_model import CellModel
from vqalab.study.cells import Cell
from vqalab.study.input_notes import input_notes
from vqalab.study.plan import Plan
from vqalab.study.records import (
    PREDICTIONS,
    CellRecord,
    JsonDict,
    ScoreRecord,
    SearchRecord,
    StageRecord,
    StudyRecord,
)
from vqalab.study.search import Search


def gather_record(plan: Plan) -> StudyRecord:
    """Return what the plan has produced so far."""
    cache = plan.cache
    stages = {
        key: StageRecord(stage.title, stage.kind, artefact)
        for key, stage in plan.state.requested.items()
        if (artefact := cache.find(stage))
    }
    cells, unfinished, failures, same_subset, component_scores = {}, [], [], [], []
    for entry in plan.entries:
        if entry.cell and plan.is_finished(entry):
            cells[entry.cell] = _cell_record(entry.cell, entry.identity, plan, stages)
            for dataset, stage in entry.cell.component_scores.items():
                scores = cache.artefact(stage).facts["scores"]
                component_scores.append(
                    entry.identity | {"dataset": dataset.settings.label, "scores": scores}
                )
        else:
            unfinished.append(error := plan.failure_of(entry))
            if error:
                failures.append(entry.identity | {"error": error})
    for subset in plan.same_subsets:
        identities = [cells[cell].identity for cell in subset.cells]
        if error := plan.state.error(subset.stage):
            label = f"the same subset of {subset.dataset}"
            row: JsonDict = {"variant": None, "label": label, "grid": {}, "error": error}
            failures.append(identities[0] | row)
        elif result := cache.result(subset.stage):
            for identity, scores in zip(identities, result.facts["scores"], strict=True):
                run = {
                    "dataset": subset.dataset,
                    "questions": scores["count"],
                    "metrics": scores["metrics"],
                    "unrounded": scores["metrics"] | scores.get("unrounded", {}),
                }
                same_subset.append(identity | run)
    comparisons = plan.schedule.comparisons if plan.schedule else []
    return StudyRecord(
        study=plan.study,
        cells=list(cells.values()),
        unfinished=unfinished,
        runs_wanted=Counter(entry.row for entry in plan.entries),
        decisions={c.tested: c.decision for c in comparisons if c.decision},
        failures=failures,
        sweeps=[run for cell in cells.values() for run in cell.swept],
        same_subset=same_subset,
        has_same_subset=bool(plan.same_subsets),
        component_scores=component_scores,
        searches=[_search_record(search) for search in plan.searches],
        input_notes=input_notes(plan),
        stages=stages,
        stage_counts=plan.state.counts(),
        stage_uses=partial(_count_stage_uses, plan),
        report_folder=plan.folder.report,
        stored_report_folder=plan.folder.stored_report,
        page_log=plan.workspace.failure_log("page", key_of(plan.study.name)),
    )


def _cell_record(
    cell: Cell, identity: JsonDict, plan: Plan, stages: Mapping[str, StageRecord]
) -> CellRecord:
    model, cache, has_one_seed = cell.model, plan.cache, len(plan.study.schema.seeds) == 1
    scores = [
        ScoreRecord(
            dataset=scored.dataset,
            part_name=scored.name,
            labels=scored.scoring.labels(scored.part),
            predictions=cache.artefact(scored.predictions),
            score=cache.artefact(scored.score),
            stages=[stages[key] for key in with_dependencies([scored.score]) if key in stages],
            caveat=model.caveat(scored.dataset.settings.format),
        )
        for scored in cell.scored
    ]
    return CellRecord(
        row=model.row,
        seed=model.seed,
        split_seed=model.split_seed,
        identity=identity,
        settings=model.settings(),
        decoding=model.decoding_as_json,
        data=model.data,
        trained={name: cache.artefact(stage) for name, stage in model.trained.items()},
        scored=scores,
        stands_for_all_seeds=model.row.is_fixed or (has_one_seed and cell.is_deterministic()),
        swept=[identity | run for run in _sweep_scores(cell, cache)],
        leaderboards={d: cache.artefact(stage) for d, stage in cell.leaderboards.items()},
        region_boxes=partial(_read_region_boxes, model, cache),
    )


def _sweep_scores(cell: Cell, cache: StageCache) -> Iterator[JsonDict]:
    """Yield the scores of each swept decoding setting, on each part that it was scored on."""
    for sweep in cell.sweeper.sweeps:
        chosen = sweep.chosen(cache)
        for option in sweep.options:
            validation = sweep.value(option, cache)
            for part in option.scored:
                score = cache.artefact(part.score)
                yield {
                    "task": sweep.task,
                    "setting": option.setting.label,
                    "decoding": option.setting.for_task(sweep.task).given,
                    "chosen": option is chosen,
                    "chosen_by": list(sweep.metrics),
                    "validation": validation,
                    "dataset": part.dataset.settings.label,
                    "split": part.name,
                    "metrics": score.facts["metrics"],
                    "unrounded": unrounded_metrics(score),
                    "predictions": str(cache.artefact(part.predictions).place / PREDICTIONS),
                }


def _search_record(search: Search) -> SearchRecord:
    return SearchRecord(
        rows=search.rows,
        split_seed=search.split_seed,
        keys=list(search.space),
        metrics=search.metrics,
        rungs=search.rungs,
        trials_wanted=search.settings.trials,
        trials=list(search.trials),
        winner=search.winner,
        importance=search.importance,
    )


def _count_stage_uses(plan: Plan) -> Counter[str]:
    return Counter(
        key for work in plan.single_model_work() for key in with_dependencies(work.goals)
    )


def _read_region_boxes(
    model: CellModel, cache: StageCache, images: Sequence[str]
) -> list[np.ndarray] | None:
    """Return the boxes of imported regions. An image has none once its features are deleted."""
    if model.recipe.features.regions is None:
        return None
    features = model.members[0].setup.features()
    if not all(map(cache.find, features.shards)):
        return [np.zeros((0, 4))] * len(images)
    reader = features.open(cache.workspace)
    return list(np.load(reader.shards[0] / BOXES, mmap_mode="r")[reader.rows_of(images)])
