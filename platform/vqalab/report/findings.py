"""The sentences that open the report. They say what the verdicts say, and nothing more."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from vqalab.metrics.statistics import Estimate
from vqalab.report.grid_effects import effect_findings
from vqalab.report.summary import RowSummary, split_blocks
from vqalab.report.table import format_interval, number
from vqalab.study.records import JsonDict
from vqalab.study.study import Study

_MAX_NAMED, _MAX_NAMED_LENGTH = 4, 120


def findings(
    study: Study, summaries: Sequence[RowSummary], effects: Sequence[JsonDict]
) -> Iterator[str]:
    """Yield a paragraph for each main table that has any accuracy."""
    for block in split_blocks(summaries).values():
        if scored := [summary for summary in block if "accuracy" in summary.test]:
            sentences = [
                *_score_sentences(study, scored),
                *_verdict_sentences(study, scored),
                *_explanation_sentences(scored),
                *effect_findings(study, effects, block[0].block),
            ]
            yield " ".join(sentences)


def _score_sentences(study: Study, scored: Sequence[RowSummary]) -> Iterator[str]:
    """Name the best row on validation. Without one, give the range of the test scores."""
    on_data = f"On {_joined(list(dict.fromkeys(summary.data.label for summary in scored)))}"
    if len(scored) == 1:
        yield f"{on_data}, {scored[0].label} has a test accuracy of {_accuracy(scored[0])}."
    elif best := [summary for summary in scored if summary.is_best]:
        where = _where_chosen(study, best[0], scored)
        if len(best) == 1:
            score = f"and has a test accuracy of {_accuracy(best[0])}"
            yield f"{on_data}, {best[0].label} is best {where}, {score}."
        else:
            yield f"{on_data}, {_names(best)} tie for best {where}."
    else:
        low, *_, high = sorted(scored, key=lambda summary: summary.test["accuracy"].mean)
        if _accuracy(low) == _accuracy(high):
            yield f"{on_data}, every row has a test accuracy of {_accuracy(low)}."
        else:
            ends = [f"{_accuracy(summary)} for {summary.label}" for summary in (low, high)]
            yield f"{on_data}, test accuracy runs from {ends[0]} to {ends[1]}."


def _where_chosen(study: Study, best: RowSummary, scored: Sequence[RowSummary]) -> str:
    where = "on validation"
    if len(split_seeds := study.split_seeds(best.row)) > 1:
        where += f" at split seed {split_seeds[0]}"
    if study.sequential:
        where += f" over the first {study.sequential.least} seeds"
    if any(summary.choosing_accuracy is None for summary in scored):
        where += " among the rows that can be chosen there"
    return where


def _verdict_sentences(study: Study, scored: Sequence[RowSummary]) -> Iterator[str]:
    by_verdict = defaultdict(list)
    for summary in scored:
        if "accuracy" in summary.differences:
            by_verdict[summary.decision.verdict if summary.decision else None].append(summary)
    claims = [_claim(by_verdict[v], v, "accuracy") for v in ("better", "worse") if by_verdict[v]]
    if claims:
        yield f"On test, {'; and '.join(claims)}."
    if (rows := by_verdict["equivalent"]) and study.sequential:
        within = f"{study.sequential.margin:g} point{'s' if study.sequential.margin != 1 else ''}"
        yield f"{_names(rows)} {_be(rows)} equivalent to {_baselines(rows)}, to within {within}."
    if rows := by_verdict["undecided"]:
        yield f"The difference from {_baselines(rows)} is undecided for {_names(rows)}."
    if rows := by_verdict[None]:
        yield f"There are too few runs to tell {_names(rows)} from {_baselines(rows)}."


def _explanation_sentences(scored: Sequence[RowSummary]) -> Iterator[str]:
    differing = [
        s for s in scored if "s_e" in s.differences and s.differences["s_e"].is_significant
    ]
    for verdict, sign in (("better", 1), ("worse", -1)):
        if rows := [s for s in differing if sign * s.differences["s_e"].mean > 0]:
            yield f"In the explanation score S_E, {_claim(rows, verdict, 's_e')}."


def _claim(rows: Sequence[RowSummary], verdict: str, metric: str) -> str:
    """Return, for example, "GVQA is better than SAN, by 5.20 ± 1.10 points"."""
    gaps = [row.differences[metric] for row in rows]
    sizes = sorted(abs(gap.mean) for gap in gaps)
    size = " to ".join(dict.fromkeys(map(number, (sizes[0], sizes[-1]))))
    if len(rows) == 1:
        size = format_interval(Estimate(sizes[0], gaps[0].half_width))
    return f"{_names(rows)} {_be(rows)} {verdict} than {_baselines(rows, metric)}, by {size} points"


def _accuracy(summary: RowSummary) -> str:
    return format_interval(summary.test["accuracy"])


def _names(rows: Sequence[RowSummary]) -> str:
    """Name the rows, or count them if their names would swamp the sentence."""
    names = _joined([row.label for row in rows])
    is_short = len(rows) <= _MAX_NAMED and len(names) <= _MAX_NAMED_LENGTH
    return names if is_short or len(rows) == 1 else f"{len(rows):,} rows"


def _baselines(rows: Sequence[RowSummary], metric: str = "accuracy") -> str:
    labels = {baseline.label for row in rows if (baseline := row.baseline_for(metric))}
    return labels.pop() if len(labels) == 1 else "their baselines"


def _be(rows: Sequence[RowSummary]) -> str:
    return "is" if len(rows) == 1 else "are"


def _joined(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
