"""What `vqalab score` gives back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from vqalab.data.slices import Slices
from vqalab.metrics.answers import ANSWER_TYPE_METRICS, METRICS, accuracy_by_slice
from vqalab.metrics.evaluation import Evaluation
from vqalab.report.comparison import compare
from vqalab.report.formats import Displayed
from vqalab.report.statistics import Estimate
from vqalab.report.table import METRIC_TITLES, Table, number, p_value, with_interval

_GAPS = ("missing", "extra")
_SUBSETS = {
    "all": "all",
    "right": "rightly answered",
    "majority": "with the majority's answer",
    "common": "rightly answered in every file",
}


@dataclass(frozen=True, repr=False)
class Scores(Displayed):
    """Shows its tables in a notebook or when printed. `scores[n]` is one file's."""

    title: str
    names: Sequence[str]
    evaluations: Sequence[Evaluation]
    rows_by_slice: Slices
    guesses: Sequence[str]
    """About the dataset's files."""

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> "Scores":
        return replace(self, names=[self.names[index]], evaluations=[self.evaluations[index]])

    @property
    def metrics(self) -> dict[str, float]:
        return self._only.metrics

    @property
    def protocol(self) -> dict[str, Any]:
        return self._only.protocol

    @property
    def counts(self) -> dict[str, int]:
        return self._only.counts

    @property
    def absent(self) -> dict[str, str]:
        return self._only.absent

    @property
    def slices(self) -> dict[str, dict[str, float]]:
        """Accuracy, by column and value."""
        return accuracy_by_slice(self._only.questions, self.rows_by_slice)

    @cached_property
    def comparisons(self) -> list[dict[str, Any]]:
        return compare(self.names, self.evaluations)

    @property
    def table(self) -> pa.Table:
        """One row for each file, with a column for each metric."""
        metrics = dict.fromkeys(name for own in self.evaluations for name in own.metrics)
        columns = {name: [own.metrics.get(name) for own in self.evaluations] for name in metrics}
        return pa.table({"file": self.names, **columns})

    @property
    def questions(self) -> pa.Table:
        """One row for each file and question, with its own values."""
        tables = [
            own.questions.add_column(0, "file", pa.repeat(name, own.questions.num_rows))
            for name, own in zip(self.names, self.evaluations, strict=True)
        ]
        return pa.concat_tables(tables, promote_options="default")

    def as_json(self) -> dict[str, Any]:
        files = [
            {"file": name, **own.as_json(), "slices": self[n].slices, "notes": self[n].notes}
            for n, (name, own) in enumerate(zip(self.names, self.evaluations, strict=True))
        ]
        return files[0] if len(files) == 1 else {"files": files, "comparisons": self.comparisons}

    @property
    def tables(self) -> list[Table]:  # type: ignore[override]
        tables = [self._answers(), self._slices(), *self._explanations(), self._differences()]
        return [table for table in tables if table.rows]

    @property
    def notes(self) -> list[str]:  # type: ignore[override]
        notes = list(self.guesses)
        for name, own in zip(self.names, self.evaluations, strict=True):
            protocol = "; ".join(
                f"{key.replace('_', ' ')}: {v}"
                for key, v in own.protocol.items()
                if key not in _GAPS
            )
            notes.append(f"{protocol[0].upper()}{protocol[1:]}.")
            for metric, reason in own.absent.items():
                is_common = all(other.absent.get(metric) == reason for other in self.evaluations)
                notes.append(f"No {metric}{'' if is_common else f' in {name}'}: {reason}.")
            if left_out := own.counts["questions"] - own.counts.get(
                "accuracy", own.counts["questions"]
            ):
                notes.append(f"Accuracy leaves out {left_out:,} questions flagged as difficult.")
            notes += [
                f"{name}: {own.counts[k]:,} {k} ids were {own.protocol[k]}."
                for k in _GAPS
                if own.counts.get(k)
            ]
            notes += [f"{name}: {hint}" for hint in own.hints]
            if (chosen := own.counts.get("multiple_choice")) not in (None, own.counts["questions"]):
                notes.append(f"Choice is over the {chosen:,} questions that have choices.")
            if outside := own.counts.get("outside_choices"):
                notes.append(
                    f"{name}: {outside:,} choices are not among the given ones, and score 0."
                )
        if self.comparisons:
            notes.append("± and p count the choice of test images only, not seeds.")
        return list(dict.fromkeys(notes))

    @property
    def _only(self) -> Evaluation:
        if len(self) > 1:
            raise ValueError(
                f"these are the scores of {len(self)} files; use scores[n] or scores.table"
            )
        return self.evaluations[0]

    @property
    def _normalizing_changes_nothing(self) -> bool:
        scores = (own.metrics for own in self.evaluations)
        return all(own.get("accuracy") == own.get("accuracy_normalized") for own in scores)

    def _answers(self) -> Table:
        wanted = [*METRICS, "answer_bertscore"]
        given = [{m: v for m, v in own.metrics.items() if m in wanted} for own in self.evaluations]
        if self._normalizing_changes_nothing:
            wanted.remove("accuracy_normalized")
        if all(len(own.keys() & ANSWER_TYPE_METRICS) < 2 for own in given):
            wanted = [metric for metric in wanted if metric not in ANSWER_TYPE_METRICS]
        count = self.evaluations[0].counts["questions"]
        return self._table(f"Answers on {self.title}, {count:,} questions", wanted, given)

    def _slices(self) -> Table:
        files = [self[n].slices for n in range(len(self))]
        rows = [
            [column, value, f"{len(rows):,}", *(number(own[column].get(value)) for own in files)]
            for column, by_value in self.rows_by_slice.items()
            for value, rows in by_value.items()
        ]
        return Table("Accuracy by slice", ["Column", "Value", "Questions", *self.names], rows, 2)

    def _explanations(self) -> Iterator[Table]:
        for subset, description in _SUBSETS.items():
            scored = [own.subsets.get(subset) for own in self.evaluations]
            values = [
                {"questions": len(own.questions), **own.metrics} if own else {} for own in scored
            ]
            wanted = list(dict.fromkeys(metric for own in values for metric in own))
            yield self._table(f"Explanations on {self.title}: {description}", wanted, values)

    def _table(self, title: str, metrics: Sequence[str], values: Sequence[dict[str, Any]]) -> Table:
        """Many metrics fit a terminal as rows, and many files as rows too."""

        def shown(own: dict[str, Any], metric: str) -> str:
            return (
                f"{own[metric]:,}"
                if metric == "questions" and metric in own
                else number(own.get(metric))
            )

        metrics = [metric for metric in metrics if any(metric in own for own in values)]
        rows = [
            [name, *(shown(own, m) for m in metrics)]
            for name, own in zip(self.names, values, strict=True)
            if own
        ]
        grid = [["File", *(METRIC_TITLES[metric] for metric in metrics)], *rows]
        if len(rows) < len(metrics):
            grid = [list(column) for column in zip(*grid, strict=True)]
            grid[0][0] = "Metric"
        return Table(title, grid[0], grid[1:])

    def _differences(self) -> Table:
        rows = [
            [
                row["file"],
                METRIC_TITLES[row["metric"]],
                f"{row['questions']:,}",
                with_interval(Estimate(row["difference"], row["half_width"]), sign="+"),
                p_value(row["p"]),
            ]
            for row in self.comparisons
            if row["metric"] != "accuracy_normalized" or not self._normalizing_changes_nothing
        ]
        header = ["File", "Metric", "Questions", "Δ", "p (Holm)"]
        return Table(f"Paired differences from {self.names[0]}", header, rows, text_columns=2)
