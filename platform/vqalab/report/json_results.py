"""The lists of dictionaries that `Results` holds and results.json stores."""

from collections.abc import Iterator

from vqalab.metrics.answers import accuracy_by_slice
from vqalab.metrics.scoring import unrounded_metrics
from vqalab.report.samples import slices_in
from vqalab.study.document import plain
from vqalab.study.records import JsonDict, StudyRecord

_PREDICTIONS = "predictions.parquet"


def list_scores(record: StudyRecord) -> Iterator[JsonDict]:
    for cell in record.cells:
        epochs = {name: model.facts.get("best_epoch") for name, model in cell.trained.items()}
        for part in cell.scored:
            slices = slices_in(part)
            result = cell.identity | {
                "settings": cell.settings,
                "dataset": part.dataset.settings.label,
                "split": part.part_name,
                **part.score.facts,
                "slices": accuracy_by_slice(part.score.table("scores"), slices) if slices else {},
                "best_epochs": epochs,
            }
            if cell.decoding:
                result["decoding"] = cell.decoding
            yield result | {"predictions": str(part.predictions.place / _PREDICTIONS)}


def list_failures(record: StudyRecord) -> Iterator[JsonDict]:
    for entry in record.unfinished:
        if entry.failure:
            yield entry.identity | {"error": entry.failure}
    for subset in record.same_subsets:
        if subset.failure:
            label = f"the same subset of {subset.dataset}"
            names: JsonDict = {"variant": None, "label": label, "grid": {}}
            yield subset.cells[0].identity | names | {"error": subset.failure}


def list_searches(record: StudyRecord) -> Iterator[JsonDict]:
    for search in record.searches:
        yield {
            "variant": search.rows[0].variant,
            "split_seed": search.split_seed,
            "winner": search.winner.number if search.winner else None,
            "trials": [plain(vars(trial)) for trial in search.trials],
        }


def list_sweeps(record: StudyRecord) -> Iterator[JsonDict]:
    for cell in record.cells:
        for option in cell.swept:
            for part in option.scored:
                yield cell.identity | {
                    "task": option.task,
                    "setting": option.setting.label,
                    "decoding": option.setting.for_task(option.task).given,
                    "chosen": option.is_chosen,
                    "chosen_by": list(option.chosen_by),
                    "validation": option.validation,
                    "dataset": part.dataset.settings.label,
                    "split": part.part_name,
                    "metrics": part.score.facts["metrics"],
                    "unrounded": unrounded_metrics(part.score),
                    "predictions": str(part.predictions.place / _PREDICTIONS),
                }


def list_same_subsets(record: StudyRecord) -> Iterator[JsonDict]:
    for subset in record.same_subsets:
        if subset.result:
            for cell, scores in zip(subset.cells, subset.result.facts["scores"], strict=True):
                yield cell.identity | {
                    "dataset": subset.dataset,
                    "questions": scores["count"],
                    "metrics": scores["metrics"],
                    "unrounded": scores["metrics"] | scores.get("unrounded", {}),
                }


def list_component_scores(record: StudyRecord) -> Iterator[JsonDict]:
    for cell in record.cells:
        for dataset, artefact in cell.component_scores.items():
            scores = artefact.facts["scores"]
            yield cell.identity | {"dataset": dataset.settings.label, "scores": scores}
