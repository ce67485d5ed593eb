"""A study's results: the object that Python users get, and the files in the workspace."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from vqalab.data.settings import Mix
from vqalab.errors import InputError, named, nearest_hint
from vqalab.metrics.answers import accuracy_by_slice
from vqalab.report import formats
from vqalab.report.grid_effects import effect_notes, effect_tables, grid_effects
from vqalab.report.latex import to_latex
from vqalab.report.notes import study_notes
from vqalab.report.predictions import annotated_predictions
from vqalab.report.ratings.summary import RatingReport
from vqalab.report.samples import slices_in
from vqalab.report.study_tables import study_tables
from vqalab.report.summary import RowSummary, summarise
from vqalab.report.summary_csv import summary_csv
from vqalab.report.table import Table, columns_of
from vqalab.report.verdicts import list_comparisons
from vqalab.store.paths import StoragePath, write_with_copy
from vqalab.study.document import plain
from vqalab.study.records import PREDICTIONS, JsonDict, ScoreRecord, StudyRecord

PAGE = "report.html"


@dataclass(frozen=True, repr=False)
class Results(formats.TableDisplay):
    """The results of a study, which `vqalab.run` returns.

    It shows its tables and notes in a notebook or when printed. A cell is one row of the table at
    one seed and split seed. A dictionary about a cell names it by the keys `variant`, `label`,
    `grid`, `seed` and `split_seed`.

    Attributes:
        records: A dictionary for each finished cell on each dataset and split that it was scored
            on, with its `settings`, its `metrics` and the path of its `predictions`.
        comparisons: A dictionary for each row's `verdict` against its baseline, with the
            `difference` in test accuracy that it rests on.
        failures: A dictionary for each failed cell, with its `error`.
        unfinished: How many cells have neither finished nor failed, as after `max_hours`.
        effects: A dictionary for each main effect and each interaction of the grid, with its
            `axes`, the values that it goes `from` and `to`, the `effect`, its `half_width` and `p`.
        searches: A dictionary for each search, with its `trials` and the number of its `winner`.
        sweeps: A dictionary for each setting of a decoding sweep, on each split that it was
            scored on.
        same_subset: With `same_subset: true`, each cell's explanation scores on the questions
            that every row answers rightly.
        parts: With `parts: true`, the scores of each cell's components on their own.
        ratings: For each test set that people have rated, its `rows` and the raters' `alpha`.
        leaderboard: Each cell's `file` of answers to the unlabelled split.
        stages: How many stages were `computed`, were `cached` and `failed`.
        report: The path of the HTML page, or of the Markdown if the page could not be drawn.
        tables: The report's tables, as text.
        notes: What a reader must know to trust the tables.
        summaries: Each row's estimates on each test set, from which the tables are made.

    Example:
        >>> results = vqalab.run("study.yaml")
        >>> results.table.select(["variant", "seed", "split", "accuracy"])
        >>> results.predictions("gvqa", seed=0)
    """

    records: list[JsonDict]
    comparisons: list[JsonDict]
    failures: list[JsonDict]
    unfinished: int
    effects: list[JsonDict]
    searches: list[JsonDict]
    sweeps: list[JsonDict]
    same_subset: list[JsonDict]
    parts: list[JsonDict]
    ratings: list[JsonDict]
    leaderboard: list[JsonDict]
    stages: dict[str, int]
    report: Path
    tables: list[Table]
    notes: list[str]
    summaries: list[RowSummary]
    _scored: list[ScoreRecord]
    """The stored results behind each of `records`."""

    @classmethod
    def write(cls, record: StudyRecord) -> "Results":
        """Write all of the report's files but its page, and return the results."""
        summaries, folder = summarise(record), record.report_folder
        effects, ratings = grid_effects(record.study, summaries), RatingReport(record, summaries)
        tables = [*study_tables(record, summaries), *effect_tables(record.study, effects)]
        notes = [*study_notes(record, summaries), *effect_notes(record.study, effects)]
        results = cls(
            records=list(_list_scores(record)),
            comparisons=list(list_comparisons(summaries)),
            failures=record.failures,
            unfinished=record.unfinished.count(None),
            effects=effects,
            searches=list(_list_searches(record)),
            sweeps=record.sweeps,
            same_subset=record.same_subset,
            parts=record.component_scores,
            ratings=ratings.records,
            leaderboard=list(_copy_leaderboard_files(record)),
            stages=record.stage_counts,
            report=(folder / PAGE).local,
            tables=[*tables, *ratings.tables],
            notes=[*notes, *ratings.notes],
            summaries=summaries,
            _scored=[part for cell in record.cells for part in cell.scored],
        )
        files = {
            "report.md": formats.markdown(results.tables, results.notes),
            "table.tex": to_latex(results.tables, results.notes),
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
        for axis, values in columns_of([record["grid"] for record in self.records]).items():
            types = {type(value) for value in values} - {type(None)}
            fits_arrow = types <= {int, float} or types in ({str}, {bool})
            columns[axis] = values if fits_arrow else [json.dumps(value) for value in values]
        return pa.table(columns | columns_of([record["metrics"] for record in self.records]))

    def predictions(self, variant: str, split: str = "test", **where: Any) -> pa.Table:
        """Read the predictions of one cell, beside their questions, references and credits.

        Args:
            variant: The id of a variant or an ensemble in the study file.
            split: The split that was predicted, such as `test` or `val`.
            **where: Whichever of `seed`, `split_seed`, `grid` and `dataset` single the cell out.

        Returns:
            An Arrow table with a row for each question: its `id`, `image`, `question` and
            `references`, the model's `answer` with whatever else it saved, the answer's `credit`
            from 0 to 1, and a column for each of the data's `slices`.

        Raises:
            InputError: If no finished cell matches, or more than one does.

        Example:
            >>> rows = results.predictions("gvqa", "val", seed=1)
            >>> rows.group_by("question_type").aggregate([("credit", "mean")])
        """
        if variant not in (variants := {record["variant"] for record in self.records}):
            raise InputError(f"no finished variant '{variant}'; {nearest_hint(variant, variants)}")
        wanted = {"variant": variant, "split": split, **where}
        found = [r for r in self.records if all(r.get(key) == v for key, v in wanted.items())]
        if len(found) != 1:
            names = ("variant", "grid", "seed", "split_seed", "dataset")
            runs = (str({name: r[name] for name in names}) for r in found or self.records)
            choices = named(list(dict.fromkeys(runs)))
            raise InputError(f"{len(found)} runs match {wanted}; choose from {choices}")
        return annotated_predictions(self._scored[self.records.index(found[0])])

    def as_json(self) -> JsonDict:
        """Return what `vqalab run --json` prints and results.json holds."""
        return {
            "results": self.records,
            "stages": self.stages,
            "report": str(self.report),
            "comparisons": self.comparisons,
            "failures": self.failures,
            "unfinished": self.unfinished,
            "effects": self.effects,
            "searches": self.searches,
            "sweeps": self.sweeps,
            "same_subset": self.same_subset,
            "parts": self.parts,
            "ratings": self.ratings,
            "leaderboard": self.leaderboard,
            "notes": self.notes,
        }


def clear_folder(folder: StoragePath) -> None:
    """Remove a folder of the report and its local copy, so that no earlier file lingers."""
    folder.remove()
    shutil.rmtree(folder.local, ignore_errors=True)


def _list_scores(record: StudyRecord) -> Iterator[JsonDict]:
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
            yield result | {"predictions": str(part.predictions.place / PREDICTIONS)}


def _list_searches(record: StudyRecord) -> Iterator[JsonDict]:
    for search in record.searches:
        yield {
            "variant": search.rows[0].variant,
            "split_seed": search.split_seed,
            "winner": search.winner.number if search.winner else None,
            "trials": [plain(vars(trial)) for trial in search.trials],
        }


def _copy_leaderboard_files(record: StudyRecord) -> Iterator[JsonDict]:
    """Copy the leaderboard files out of their stages under readable names, and list the copies."""
    folder = record.report_folder / "leaderboard"
    clear_folder(folder)
    for cell in record.cells:
        row, data = cell.row, cell.row.recipe.data
        for dataset, artefact in cell.leaderboards.items():
            name, file = row.variant, artefact.facts["file"]
            if row.point:
                points = [r for r in record.study.table_rows if r.variant == row.variant]
                name += f"-point{points.index(row) + 1}"
            if isinstance(data, Mix):
                name += f"-{dataset.settings.format}{data.datasets.index(dataset.settings) + 1}"
            if cell.split_seed is not None:
                name += f"-split{cell.split_seed}"
            copy = folder / f"{name}-seed{cell.seed}{Path(file).suffix}"
            write_with_copy(copy, (artefact / file).read_bytes())
            yield cell.identity | {"dataset": dataset.settings.label, "file": str(copy.local)}
