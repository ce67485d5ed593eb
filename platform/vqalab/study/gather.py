"""Turning a live plan into the plain records that the report reads."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from vqalab.data.features import BOXES
from vqalab.store.cache import StageCache
from vqalab.store.keys import key_of
from vqalab.store.stage import with_dependencies
from vqalab.study.cell_model import CellModel, ScoredPart
from vqalab.study.cells import Cell
from vqalab.study.input_notes import input_notes
from vqalab.study.plan import Plan
from vqalab.study.records import (
    CellRecord,
    DecodingRecord,
    JsonDict,
    SameSubsetRecord,
    ScoreRecord,
    SearchRecord,
    StageRecord,
    StudyRecord,
    UnfinishedRecord,
)
from vqalab.study.search import Search

_Stages = Mapping[str, StageRecord]


def gather_record(plan: Plan) -> StudyRecord:
    """Return what the plan has produced so far."""
    cache = plan.cache
    stages = {
        key: StageRecord(stage.title, stage.kind, artefact)
        for key, stage in plan.state.requested.items()
        if (artefact := cache.find(stage))
    }
    cells, unfinished = {}, []
    for entry in plan.entries:
        if entry.cell and plan.is_finished(entry):
            cells[entry.cell] = _cell_record(entry.cell, entry.identity, cache, stages)
        else:
            unfinished.append(UnfinishedRecord(entry.identity, plan.failure_of(entry)))
    same_subsets = []
    for subset in plan.same_subsets:
        compared = [cells[cell] for cell in subset.cells]
        result, failure = cache.result(subset.stage), plan.state.error(subset.stage)
        same_subsets.append(SameSubsetRecord(subset.dataset, compared, result, failure))
    return StudyRecord(
        study=plan.study,
        cells=list(cells.values()),
        unfinished=unfinished,
        same_subsets=same_subsets,
        searches=[_search_record(search) for search in plan.searches],
        input_notes=input_notes(plan),
        stages=stages,
        stage_counts=plan.state.counts(),
        stage_uses=partial(_count_stage_uses, plan),
        report_folder=plan.folder.report,
        stored_report_folder=plan.folder.stored_report,
        page_log=plan.workspace.failure_log("page", key_of(plan.study.name)),
    )


def _cell_record(cell: Cell, identity: JsonDict, cache: StageCache, stages: _Stages) -> CellRecord:
    model = cell.model
    formats = {dataset.settings.format for dataset in model.data.datasets if dataset.tested}
    return CellRecord(
        row=model.row,
        seed=model.seed,
        split_seed=model.split_seed,
        identity=identity,
        settings=model.settings(),
        decoding=model.decoding_as_json,
        data=model.data,
        caveats={format: model.caveat(format) for format in formats},
        trained={name: cache.artefact(stage) for name, stage in model.trained.items()},
        scored=_score_records(cell.scored, cache, stages),
        swept=list(_decoding_records(cell, cache, stages)),
        leaderboards={d: cache.artefact(stage) for d, stage in cell.leaderboards.items()},
        component_scores={d: cache.artefact(stage) for d, stage in cell.component_scores.items()},
        region_boxes=partial(_read_region_boxes, model, cache),
    )


def _score_records(
    parts: Iterable[ScoredPart], cache: StageCache, stages: _Stages
) -> list[ScoreRecord]:
    return [
        ScoreRecord(
            dataset=scored.dataset,
            part_name=scored.name,
            labels=scored.scoring.labels(scored.part),
            predictions=cache.artefact(scored.predictions),
            score=cache.artefact(scored.score),
            stages=[stages[key] for key in with_dependencies([scored.score]) if key in stages],
        )
        for scored in parts
    ]


def _decoding_records(cell: Cell, cache: StageCache, stages: _Stages) -> Iterator[DecodingRecord]:
    for sweep in cell.sweeper.sweeps:
        chosen = sweep.chosen(cache)
        for option in sweep.options:
            value, scored = sweep.value(option, cache), _score_records(option.scored, cache, stages)
            yield DecodingRecord(
                sweep.task, option.setting, option is chosen, sweep.metrics, value, scored
            )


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
