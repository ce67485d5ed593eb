"""A study's results: the object that Python users get, and the files in the workspace."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vqalab.data.settings import Mix
from vqalab.errors import InputError, named, nearest_hint
from vqalab.metrics.answers import accuracy_by_slice
from vqalab.report import formats
from vqalab.report.decoding import Record, same_subset_records, sweep_records
from vqalab.report.notes import notes_of
from vqalab.report.samples import slices_in
from vqalab.report.summary import RowSummary, summarise
from vqalab.report.summary_csv import summary_csv
from vqalab.report.table import Table
from vqalab.report.tables import part_records, tables_of
from vqalab.store.artefact import Artefact
from vqalab.store.paths import StoragePath, write_with_copy
from vqalab.study.cell_model import ScoredPart
from vqalab.study.document import plain
from vqalab.study.plan import Plan

PAGE = "report.html"


@dataclass(frozen=True, repr=False)
class Results(formats.Displayed):
    """Shows its tables in a notebook or when printed."""

    records: list[Record]
    """One for each finished cell and scored part."""
    failures: list[Record]
    searches: list[Record]
    sweeps: list[Record]
    """One for each decoding setting of a sweep, on each part that it was scored on."""
    same_subset: list[Record]
    parts: list[Record]
    """The scores of each finished cell's parts on their own, if the study asks."""
    leaderboard: list[Record]
    """Each finished cell's file for the unlabelled split."""
    stages: dict[str, int]
    report: Path
    tables: list[Table]
    notes: list[str]
    summaries: list[RowSummary]

    @classmethod
    def write(cls, plan: Plan) -> "Results":
        """Gather what has finished, and write all of the report's files but its page."""
        summaries, sweeps = summarise(plan), list(sweep_records(plan))
        same_subset, parts = list(same_subset_records(plan)), list(part_records(plan))
        tables = tables_of(plan, summaries, sweeps, same_subset, parts)
        notes = notes_of(plan, summaries)
        folder = plan.folder.report
        results = cls(
            records=list(_records(plan)),
            failures=list(_failures(plan)),
            searches=list(_searches(plan)),
            sweeps=sweeps,
            same_subset=same_subset,
            parts=parts,
            leaderboard=list(_leaderboard_files(plan, folder / "leaderboard")),
            stages=plan.state.counts(),
            report=(folder / PAGE).local,
            tables=tables,
            notes=notes,
            summaries=summaries,
        )
        files = {
            "report.md": formats.markdown(tables, notes),
            "table.tex": formats.latex(tables, notes),
            "table.csv": summary_csv(summaries),
            "results.json": json.dumps(results.as_json()),
        }
        for name, text in files.items():
            write_with_copy(folder / name, text.encode())
        return results

    @cached_property
    def table(self) -> pa.Table:
        """The records as an Arrow table, with a column for each grid axis and metric."""
        names = ("variant", "label", "seed", "split_seed", "dataset", "split")
        columns = {name: [record[name] for record in self.records] for name in names}
        for axis in dict.fromkeys(key for record in self.records for key in record["grid"]):
            values = [record["grid"].get(axis) for record in self.records]
            kinds = {type(value) for value in values} - {type(None)}
            plainly = kinds <= {int, float} or kinds in ({str}, {bool})
            columns[axis] = values if plainly else [json.dumps(value) for value in values]
        for metric in dict.fromkeys(name for record in self.records for name in record["metrics"]):
            columns[metric] = [record["metrics"].get(metric) for record in self.records]
        return pa.table(columns)

    def predictions(self, variant: str, split: str = "test", **where: Any) -> pa.Table:
        """One run's predictions. `where` picks it by a record's keys, such as `seed`."""
        if variant not in (variants := {record["variant"] for record in self.records}):
            raise InputError(f"no finished variant '{variant}'; {nearest_hint(variant, variants)}")
        wanted = {"variant": variant, "split": split, **where}
        found = [r for r in self.records if all(r.get(key) == v for key, v in wanted.items())]
        if len(found) != 1:
            names = ("variant", "grid", "seed", "split_seed", "dataset")
            runs = (str({name: r[name] for name in names}) for r in found or self.records)
            choices = named(list(dict.fromkeys(runs)))
            raise InputError(f"{len(found)} runs match {wanted}; choose from {choices}")
        return pq.read_table(pa.BufferReader(StoragePath.at(found[0]["predictions"]).read_bytes()))

    def as_json(self) -> dict[str, Any]:
        return {
            "results": self.records,
            "stages": self.stages,
            "report": str(self.report),
            "failures": self.failures,
            "searches": self.searches,
            "sweeps": self.sweeps,
            "same_subset": self.same_subset,
            "parts": self.parts,
            "leaderboard": self.leaderboard,
            "notes": self.notes,
        }


def _records(plan: Plan) -> Iterator[Record]:
    artefact = plan.cache.artefact
    for entry in plan.entries:
        if (cell := entry.cell) is None or not plan.is_finished(entry):
            continue
        settings = cell.model.settings()
        models = {name: plan.cache.find(stage) for name, stage in cell.model.trained.items()}
        epochs = {name: model and model.facts.get("best_epoch") for name, model in models.items()}
        decoding = cell.model.decoding_as_json
        for own in cell.scored:
            yield entry.identity | {
                "settings": settings,
                "dataset": own.dataset.settings.label,
                "split": own.name,
                **artefact(own.score).facts,
                "slices": _slices(own, artefact(own.score)),
                "best_epochs": epochs,
                **({"decoding": decoding} if decoding else {}),
                "predictions": str(artefact(own.predictions).place / "predictions.parquet"),
            }


def _slices(scored: ScoredPart, score: Artefact) -> dict[str, dict[str, float]]:
    slices = slices_in(scored)
    return accuracy_by_slice(score.table("scores"), slices) if slices else {}


def _leaderboard_files(plan: Plan, folder: StoragePath) -> Iterator[Record]:
    """Copied out of the stages under readable names. Those of earlier settings must not linger."""
    folder.remove()
    shutil.rmtree(folder.local, ignore_errors=True)
    for entry in plan.entries:
        finished = entry.cell.leaderboards if entry.cell and plan.is_finished(entry) else {}
        for dataset, stage in finished.items():
            artefact, row, data = plan.cache.artefact(stage), entry.row, entry.row.recipe.data
            siblings = [other for other in plan.study.table_rows if other.variant == row.variant]
            name = row.variant + f"-point{siblings.index(row) + 1}" * bool(row.point)
            if isinstance(data, Mix):
                name += f"-{dataset.settings.format}{data.datasets.index(dataset.settings) + 1}"
            name += f"-split{entry.split_seed}" * (entry.split_seed is not None)
            copy = folder / f"{name}-seed{entry.seed}{Path(artefact.facts['file']).suffix}"
            write_with_copy(copy, (artefact / artefact.facts["file"]).read_bytes())
            yield entry.identity | {"dataset": dataset.settings.label, "file": str(copy.local)}


def _failures(plan: Plan) -> Iterator[Record]:
    for entry in plan.entries:
        if error := plan.failure_of(entry):
            yield entry.identity | {"error": error}
    for own in plan.same_subsets:
        if error := plan.state.error(own.stage):
            names: Record = {
                "variant": None,
                "label": f"the same subset of {own.dataset}",
                "grid": {},
            }
            cell = own.cells[0]
            yield names | {
                "seed": cell.model.seed,
                "split_seed": cell.model.split_seed,
                "error": error,
            }


def _searches(plan: Plan) -> Iterator[Record]:
    for search in plan.searches:
        yield {
            "variant": search.rows[0].variant,
            "split_seed": search.split_seed,
            "winner": search.winner.number if search.winner else None,
            "trials": [plain(vars(trial)) for trial in search.trials],
        }
