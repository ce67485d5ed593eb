"""The imported ratings of each row, as the report's records, tables and notes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from vqalab.metrics.statistics import Estimate, holm
from vqalab.report.ratings.agreement import alpha_interval, ordinal_alpha
from vqalab.report.ratings.files import SCALE, SHORTCOMINGS, RatedPage, Rating, rated_pages
from vqalab.report.ratings.sample import (
    Explanation,
    explains,
    references_for,
    sample_explanations,
    task_score,
)
from vqalab.report.ratings.scores import Ratings, estimate_rating
from vqalab.report.summary import RowSummary
from vqalab.report.table import Table, format_interval, format_p, number, on_split
from vqalab.study.records import CellRecord, JsonDict, ScoreRecord, StudyRecord

_REFERENCES = "The dataset's own"
_LOW_ALPHA = 0.667
_ByRater = dict[str, Rating]


@dataclass
class _RatedRow:
    """A run, and those of its sampled explanations that anyone has rated, by id."""

    summary: RowSummary
    cell: CellRecord
    tested: ScoreRecord
    explanations: dict[str, Explanation] = field(default_factory=dict)
    references: dict[str, Explanation] = field(default_factory=dict)


class RatingReport:
    """What the report says of people's ratings. It is empty until some have been imported.

    Attributes:
        records: `Results.ratings`, with a dictionary for each rated test set.
        notes: What a reader must know to trust the tables.
    """

    def __init__(self, record: StudyRecord, summaries: Sequence[RowSummary]) -> None:
        self._pages = rated_pages(record.stored_report_folder)
        self._ratings = defaultdict[str, _ByRater](dict)
        for page in self._pages:
            for rater, responses in page.responses.items():
                for response in responses.values():
                    for id, rating in response.ratings.items():
                        self._ratings[id][rater] = rating
        self._raters = sorted({rater for page in self._pages for rater in page.responses})
        by_test_set, self._unrated = defaultdict(list), dict[str, None]()
        for summary in summaries if self._pages else ():
            if row := self._find_rated_run(summary):
                by_test_set[row.tested.labels.key].append(row)
            elif summary.cells and explains(summary.test_parts[0]):
                self._unrated[summary.row.label] = None
        self.records = [self._test_set_record(rows) for rows in by_test_set.values()]
        self.notes = list(self._notes()) if self._pages else []

    def _find_rated_run(self, summary: RowSummary) -> _RatedRow | None:
        """Return the row's first run whose whole sample was on a page, if it has any ratings."""
        for cell, tested in zip(summary.cells, summary.test_parts, strict=True):
            row = _RatedRow(summary, cell, tested)
            for page, _ in self._pages if explains(tested) else ():
                sample = sample_explanations(tested, page.seed, page.size)
                shown = {id for question in page.questions.values() for id in question.explanations}
                if shown.issuperset(explanation.id for explanation in sample):
                    row.explanations |= self._rated(sample)
                    row.references |= self._rated(references_for(sample, page.seed))
            if row.explanations:
                return row
        return None

    def _rated(self, sample: Sequence[Explanation]) -> dict[str, Explanation]:
        return {
            id: explanation for explanation in sample if (id := explanation.id) in self._ratings
        }

    def _ranks(self, explanations: dict[str, Explanation]) -> Ratings:
        """Return each rating's place on the scale, from 0."""
        ranks = np.full((len(explanations), len(self._raters)), np.nan)
        for index, id in enumerate(explanations):
            for rater, rating in self._ratings[id].items():
                ranks[index, self._raters.index(rater)] = SCALE.index(rating.justifies)
        return Ratings(ranks, [e.question["image"] for e in explanations.values()])

    def _points(self, explanations: dict[str, Explanation]) -> Ratings:
        ranks, images = self._ranks(explanations)
        return Ratings(100 * ranks / (len(SCALE) - 1), images)

    def _test_set_record(self, rows: Sequence[_RatedRow]) -> JsonDict:
        records = [self._row_record(row, rows) for row in rows]
        compared = [record for record in records if record["baseline"]]
        for record, p in zip(compared, holm([record["p"] for record in compared]), strict=True):
            record["p"] = p
        references = {id: e for row in rows for id, e in row.references.items()}
        everything = references | {id: e for row in rows for id, e in row.explanations.items()}
        ranks = self._ranks(everything)
        is_rated = np.isfinite(ranks.values)
        return {
            "dataset": rows[0].summary.data.label,
            "split_seed": rows[0].cell.split_seed,
            "raters": int(is_rated.any(axis=0).sum()),
            "rated_twice": int((is_rated.sum(axis=1) > 1).sum()),
            "alpha": ordinal_alpha(ranks.values),
            "alpha_interval": list(alpha_interval(*ranks) or ()) or None,
            "rows": records,
            "references": self._scores(references) if references else None,
        }

    def _row_record(self, row: _RatedRow, rows: Sequence[_RatedRow]) -> JsonDict:
        record = row.cell.identity | self._scores(row.explanations)
        task = task_score(row.tested)
        record["s_o"] = None if task is None else task * record["rating"] / 100
        record |= dict.fromkeys(("baseline", "difference", "difference_half_width", "p"))
        if row is not rows[0]:
            wanted = row.summary.explanation_baseline
            baseline = next((other for other in rows if other.summary.row is wanted), rows[0])
            gap = estimate_rating(*(self._points(r.explanations) for r in (row, baseline)))
            record |= {"baseline": baseline.summary.row.label, "difference": gap.mean}
            record |= {"difference_half_width": gap.half_width, "p": gap.p}
        return record

    def _scores(self, explanations: dict[str, Explanation]) -> JsonDict:
        given = [list(self._ratings[id].values()) for id in explanations]
        rating = estimate_rating(self._points(explanations))
        return {
            "questions": len(given),
            "ratings": sum(map(len, given)),
            "rating": rating.mean,
            "half_width": rating.half_width,
            "shortcomings": {
                name: 100 * fmean(fmean(name in r.shortcomings for r in each) for each in given)
                for name in SHORTCOMINGS
            },
        }

    def _notes(self) -> Iterator[str]:
        if self.records:
            yield (
                "Raters judged blindly whether an explanation justifies a right answer, on e-ViL's "
                "scale: yes 100, weak yes 67, weak no 33, no 0. Each row is rated at one seed, so "
                "± is a 95% interval over raters and test images only."
            )
        for record in self.records:
            yield _agreement_note(record)
        wrong, total = _count_wrong_answers(self._pages)
        if wrong:
            yield f"Raters answered {wrong:,} of {total:,} questions wrongly, and skipped those."
        if self._unrated:
            yield (
                f"No ratings for {', '.join(self._unrated)}: its present explanations were not on "
                "a rated page."
            )

    @property
    def tables(self) -> list[Table]:
        return [table for record in self.records for table in _tables(record)]


def _count_wrong_answers(pages: Sequence[RatedPage]) -> tuple[int, int]:
    responses = [r for page in pages for by_id in page.responses.values() for r in by_id.values()]
    return sum(not response.ratings for response in responses), len(responses)


def _agreement_note(record: JsonDict) -> str:
    where = f"on {record['dataset']}{on_split(record['split_seed'])}"
    if record["raters"] == 1:
        return f"With one rater {where}, ± counts the images alone, and no difference is tested."
    if (alpha := record["alpha"]) is None:
        cause = "all ratings are the same" if record["rated_twice"] else "none share a question"
        return f"The agreement of the {record['raters']} raters {where} is unknown: {cause}."
    note = f"The {record['raters']} raters {where} agree at Krippendorff's ordinal α = "
    note += number(alpha)
    if interval := record["alpha_interval"]:
        note += f" (95% interval {number(interval[0])} to {number(interval[1])})"
    note += f", over {record['rated_twice']:,} explanations."
    return f"{note} Below {_LOW_ALPHA} is usually called low." if alpha < _LOW_ALPHA else note


def _tables(record: JsonDict) -> Iterator[Table]:
    rows, where = list(record["rows"]), f"on {record['dataset']}{on_split(record['split_seed'])}"
    if record["references"]:
        rows.append(record["references"] | {"label": _REFERENCES})
    labels = {"Variant": [row["label"] for row in rows]}
    columns = labels | {
        "Questions": [f"{row['questions']:,}" for row in rows],
        "Ratings": [f"{row['ratings']:,}" for row in rows],
        "Rating": [format_interval(Estimate(row["rating"], row["half_width"])) for row in rows],
        "S_O": [number(row.get("s_o")) for row in rows],
    }
    if baselines := {row["baseline"] for row in rows if row.get("baseline")}:
        title = f"Δ from {baselines.pop()}" if len(baselines) == 1 else "Δ from its baseline"
        columns[title] = list(map(_format_difference, rows))
        columns["p (Holm)"] = [format_p(row["p"]) if row.get("baseline") else "" for row in rows]
    yield Table.from_columns(f"People's ratings of explanations {where}", columns)
    shares = {
        title: [number(row["shortcomings"][name]) for row in rows]
        for name, title in SHORTCOMINGS.items()
    }
    yield Table.from_columns(f"Shortcomings that raters marked {where}, in %", labels | shares)


def _format_difference(row: JsonDict) -> str:
    if not row.get("baseline"):
        return ""
    gap = Estimate(row["difference"], row["difference_half_width"], p=row["p"])
    return format_interval(gap, "+") + ("*" if gap.is_significant else "")
