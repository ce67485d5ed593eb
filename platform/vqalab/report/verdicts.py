"""Each row's verdict against its baseline: as a table's cell, as notes and as JSON."""

from collections.abc import Iterator, Sequence

from vqalab.metrics.verdicts import MOST_SEEDS
from vqalab.report.summary import RowSummary
from vqalab.report.table import ABSENT, listed
from vqalab.study.document import plain
from vqalab.study.records import JsonDict
from vqalab.study.schema import SequentialSeeds


def format_verdict(summary: RowSummary) -> str:
    if summary.baseline is None:
        return ""
    if (decision := summary.decision) is None:
        return ABSENT
    return decision.verdict + (f" (+{decision.more_seeds})" if decision.more_seeds else "")


def verdict_notes(seeds: SequentialSeeds | None, summaries: Sequence[RowSummary]) -> Iterator[str]:
    """Say how the verdicts were reached, and why some rows have none."""
    decided = [(summary.row.label, summary.decision) for summary in summaries if summary.decision]
    if seeds and decided:
        yield (
            f"A row is compared after {', '.join(map(str, seeds.looks))} seeds, until decided. "
            f"Equivalent means within {seeds.margin:g} of the baseline. Δ is over the seeds at "
            "which its row stopped, so it need not be the difference of the two means."
        )
    if any(decision.more_seeds for _, decision in decided):
        yield "(+n) is about how many more seeds would decide a row, if its difference holds."
    undecided = [pair for pair in decided if pair[1].verdict == "undecided"]
    if same := [(label, d) for label, d in undecided if d.difference.half_width == 0]:
        yield f"Δ is exactly 0 on every test image for {listed(dict(same))}."
        undecided = [pair for pair in undecided if pair not in same]
    if labels := [label for label, decision in undecided if decision.is_test_too_small]:
        most = seeds.most if seeds else MOST_SEEDS
        yield f"The test set is too small to decide {listed(labels)}, even with {most} seeds."
    noisy = [(label, d) for label, d in undecided if not (d.is_test_too_small or d.more_seeds)]
    if not seeds and noisy:
        labels = [label for label, _ in noisy]
        yield f"Deciding {listed(labels)} would take over {MOST_SEEDS} seeds."
    elif labels := [label for label, decision in noisy if seeds and decision.seeds == seeds.most]:
        yield f"A higher seeds.most may decide {listed(labels)}."


def list_comparisons(summaries: Sequence[RowSummary]) -> Iterator[JsonDict]:
    """Yield the entries of `Results.comparisons`."""
    for summary in summaries:
        if summary.baseline and (decision := summary.decision):
            row, gap = summary.row, decision.difference
            yield {
                "variant": row.variant,
                "label": row.label,
                "grid": plain(row.point),
                "dataset": summary.data.label,
                "baseline": summary.baseline.label,
                "verdict": decision.verdict,
                "seeds": decision.seeds,
                "difference": gap.mean,
                "half_width": gap.half_width,
                "p": gap.p,
                "test_too_small": decision.is_test_too_small,
                "more_seeds": decision.more_seeds,
            }
