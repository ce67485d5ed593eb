"""The scores of prediction files, as `vqalab score` prints them and `vqalab.score` returns them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from vqalab.data.slices import Slices
from vqalab.metrics.answers import ANSWER_TYPE_METRICS, METRICS, accuracy_by_slice
from vqalab.metrics.evaluation import Evaluation
from vqalab.metrics.statistics import Estimate
from vqalab.report.comparison import compare
from vqalab.report.formats import TableDisplay
from vqalab.report.table import (
    ABSENT,
    METRIC_TITLES,
    Table,
    columns_of,
    format_interval,
    format_p,
    number,
)

_ID_MISMATCHES = ("missing", "extra")
_SUBSET_TITLES = {
    "all": "all",
    "right": "rightly answered",
    "majority": "with the majority's answer",
    "common": "rightly answered in every file",
}


@dataclass(frozen=True, repr=False)
class Scores(TableDisplay):
    """The scores of one or more prediction files, which `vqalab.score` returns.

    It shows its tables and notes in a notebook or when printed. `metrics`, `protocol`, `counts`,
    `absent` and `slices` describe one file, and raise `ValueError` if there are several. In that
    case `scores[n]` gives one file's scores, and `table` and `comparisons` set them side by side.

    Attributes:
        title: The name of the dataset and split that the files were scored on.
        names: Each file's short name.
        evaluations: Each file's scores in full, from which the properties are read.
        rows_by_slice: The questions in each slice, by column and value.
        guesses: What was guessed about the dataset's files while reading them.

    Example:
        >>> scores = vqalab.score(["old.json", "new.json"], "okvqa", "data/okvqa", "val")
        >>> scores[1].metrics["accuracy"]
        >>> scores.comparisons[0]["difference"]
    """

    title: str
    names: Sequence[str]
    evaluations: Sequence[Evaluation]
    rows_by_slice: Slices
    guesses: Sequence[str]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> "Scores":
        return replace(self, names=[self.names[index]], evaluations=[self.evaluations[index]])

    @property
    def metrics(self) -> dict[str, float]:
        """The file's scores, by metric."""
        return self._only_file.metrics

    @property
    def protocol(self) -> dict[str, Any]:
        """The choices that the scores depend on, such as the evaluator."""
        return self._only_file.protocol

    @property
    def counts(self) -> dict[str, int]:
        """How many questions there are, and how many of them count for each kind of score."""
        return self._only_file.counts

    @property
    def absent(self) -> dict[str, str]:
        """The reason why a score could not be computed, by metric."""
        return self._only_file.absent

    @property
    def slices(self) -> dict[str, dict[str, float]]:
        """The accuracy on each slice, by column and value."""
        return accuracy_by_slice(self._only_file.questions, self.rows_by_slice)

    @cached_property
    def comparisons(self) -> list[dict[str, Any]]:
        """Each file's paired `difference` from the first on each `metric`, with its `p`."""
        return compare(self.names, self.evaluations)

    @property
    def table(self) -> pa.Table:
        """An Arrow table with a row for each file and a column for each metric."""
        columns = columns_of([file.metrics for file in self.evaluations])
        return pa.table({"file": self.names, **columns})

    @property
    def questions(self) -> pa.Table:
        """An Arrow table with a row for each file and question, holding that question's scores."""
        tables = [
            file.questions.add_column(0, "file", pa.repeat(name, file.questions.num_rows))
            for name, file in zip(self.names, self.evaluations, strict=True)
        ]
        return pa.concat_tables(tables, promote_options="default")

    def as_json(self) -> dict[str, Any]:
        """Return what `vqalab score --json` prints."""
        files = [
            {"file": name, **file.as_json(), "slices": self[n].slices, "notes": self[n].notes}
            for n, (name, file) in enumerate(zip(self.names, self.evaluations, strict=True))
        ]
        return files[0] if len(files) == 1 else {"files": files, "comparisons": self.comparisons}

    @property
    def tables(self) -> list[Table]:  # type: ignore[override]
        """The tables that it shows, as text."""
        tables = [self._answer_table(), self._slice_table()]
        tables += [*self._explanation_tables(), self._difference_table()]
        return [table for table in tables if table.rows]

    @property
    def notes(self) -> list[str]:  # type: ignore[override]
        """What a reader must know to trust the tables."""
        notes = list(self.guesses)
        for name, file in zip(self.names, self.evaluations, strict=True):
            notes += self._file_notes(name, file)
        if self.comparisons:
            notes.append("± and p count the choice of test images only, not seeds.")
        return list(dict.fromkeys(notes))

    def _file_notes(self, name: str, file: Evaluation) -> Iterator[str]:
        keys = (key for key in file.protocol if key not in _ID_MISMATCHES)
        protocol = "; ".join(f"{key.replace('_', ' ')}: {file.protocol[key]}" for key in keys)
        yield f"{protocol[0].upper()}{protocol[1:]}."
        for metric, reason in file.absent.items():
            is_common = all(other.absent.get(metric) == reason for other in self.evaluations)
            yield f"No {metric}: {reason}." if is_common else f"No {metric} in {name}: {reason}."
        total = file.counts["questions"]
        if left_out := total - file.counts.get("accuracy", total):
            yield f"Accuracy leaves out {left_out:,} questions flagged as difficult."
        for mismatch in _ID_MISMATCHES:
            if count := file.counts.get(mismatch):
                yield f"{name}: {count:,} {mismatch} ids were {file.protocol[mismatch]}."
        yield from (f"{name}: {hint}" for hint in file.hints)
        if (with_choices := file.counts.get("multiple_choice", total)) != total:
            yield f"Choice is over the {with_choices:,} questions that have choices."
        if outside := file.counts.get("outside_choices"):
            yield f"{name}: {outside:,} choices are not among the given ones, and score 0."

    @property
    def _only_file(self) -> Evaluation:
        if len(self) > 1:
            hint = "use scores[n] or scores.table"
            raise ValueError(f"these are the scores of {len(self)} files; {hint}")
        return self.evaluations[0]

    @property
    def _normalizing_changes_nothing(self) -> bool:
        scores = (file.metrics for file in self.evaluations)
        return all(score.get("accuracy") == score.get("accuracy_normalized") for score in scores)

    def _answer_table(self) -> Table:
        metrics = [*METRICS, "answer_bertscore"]
        files = [
            {name: number(value) for name, value in file.metrics.items() if name in metrics}
            for file in self.evaluations
        ]
        if self._normalizing_changes_nothing:
            metrics.remove("accuracy_normalized")
        if all(len(file.keys() & ANSWER_TYPE_METRICS) < 2 for file in files):
            metrics = [metric for metric in metrics if metric not in ANSWER_TYPE_METRICS]
        count = self.evaluations[0].counts["questions"]
        return self._metric_table(f"Answers on {self.title}, {count:,} questions", metrics, files)

    def _slice_table(self) -> Table:
        files = [self[n].slices for n in range(len(self))]
        rows = [
            [column, value, f"{len(rows):,}", *(number(file[column].get(value)) for file in files)]
            for column, by_value in self.rows_by_slice.items()
            for value, rows in by_value.items()
        ]
        return Table("Accuracy by slice", ["Column", "Value", "Questions", *self.names], rows, 2)

    def _explanation_tables(self) -> Iterator[Table]:
        for name, title in _SUBSET_TITLES.items():
            files = []
            for file in self.evaluations:
                cells = {}
                if subset := file.subsets.get(name):
                    cells["questions"] = f"{len(subset.questions):,}"
                    cells |= {metric: number(value) for metric, value in subset.metrics.items()}
                files.append(cells)
            metrics = list(columns_of(files))
            yield self._metric_table(f"Explanations on {self.title}: {title}", metrics, files)

    def _metric_table(self, title: str, metrics: list[str], files: list[dict[str, str]]) -> Table:
        """Lay out the files' cells. To fit a terminal, the longer side runs down the table."""
        metrics = [metric for metric in metrics if any(metric in cells for cells in files)]
        rows = [
            [name, *(cells.get(metric, ABSENT) for metric in metrics)]
            for name, cells in zip(self.names, files, strict=True)
            if cells
        ]
        titles = [METRIC_TITLES[metric] for metric in metrics]
        if len(rows) >= len(metrics):
            return Table(title, ["File", *titles], rows)
        header, *rows = map(list, zip(["Metric", *titles], *rows, strict=True))
        return Table(title, header, rows)

    def _difference_table(self) -> Table:
        rows = [
            [
                row["file"],
                METRIC_TITLES[row["metric"]],
                f"{row['questions']:,}",
                format_interval(Estimate(row["difference"], row["half_width"]), sign="+"),
                format_p(row["p"]),
            ]
            for row in self.comparisons
            if row["metric"] != "accuracy_normalized" or not self._normalizing_changes_nothing
        ]
        header = ["File", "Metric", "Questions", "Δ", "p (Holm)"]
        return Table(f"Paired differences from {self.names[0]}", header, rows, text_columns=2)
