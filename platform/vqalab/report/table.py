"""A table of plain text cells, for any format to draw, and how numbers are written in it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal
from operator import itemgetter
from typing import Any, Self

from vqalab.metrics.statistics import Estimate

ABSENT = "–"
_LEAST_TEXT_WIDTH, _LEAST_HEADING_WIDTH, _MAX_LISTED = 14, 11, 5
METRIC_TITLES = {
    "accuracy": "Accuracy", "accuracy_normalized": "Normalized", "accuracy_yes_no": "Yes/no",
    "accuracy_number": "Number", "accuracy_other": "Other", "multiple_choice": "Choice",
    "multiple_choice_vectors": "Choice by vectors",
    "answer_bertscore": "BERTScore", "questions": "Questions", "bleu1": "BLEU-1", "bleu2": "BLEU-2",
    "bleu3": "BLEU-3", "bleu4": "BLEU-4", "meteor": "METEOR", "rouge_l": "ROUGE-L",
    "cider": "CIDEr", "spice": "SPICE", "bertscore": "BERTScore",
    "s_t": "S_T", "s_e": "S_E", "s_o": "S_O",
}  # fmt: skip


@dataclass(frozen=True)
class Table:
    """A titled table whose cells are already text."""

    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """How many of the first columns hold words. The rest hold numbers, set flush right."""
    highlighted: tuple[int, ...] = ()
    """The places of the rows that are best on validation, which the page marks."""

    @property
    def least_widths(self) -> list[int]:
        """The characters that each column needs, if words may wrap and numbers may not."""
        widths = []
        for index, title in enumerate(self.header):
            longest = max((len(row[index]) for row in self.rows), default=0)
            if index < self.text_columns:
                longest = min(longest, _LEAST_TEXT_WIDTH)
            word = max(map(len, title.split()), default=0)
            widths.append(max(longest, min(word, _LEAST_HEADING_WIDTH)))
        return widths

    @classmethod
    def from_columns(cls, title: str, columns: dict[str, list[str]], text_columns: int = 1) -> Self:
        """Make a table from its columns by heading, so that an optional column is a plain `if`."""
        rows = [list(row) for row in zip(*columns.values(), strict=True)]
        return cls(title, list(columns), rows, text_columns)


def group_by(runs: Iterable[dict[str, Any]], *keys: str) -> dict[Any, list[dict[str, Any]]]:
    """Group dictionaries by their value for one key, or by the tuple of those for several."""
    groups = defaultdict(list)
    for run in runs:
        groups[itemgetter(*keys)(run)].append(run)
    return groups


def columns_of(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Return a column for each key of any row, with None where a row lacks it."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: [row.get(key) for row in rows] for key in keys}


def number(value: float | None, sign: str = "") -> str:
    """Round to two places, halves upwards. With `sign="+"`, a positive number shows its sign."""
    if value is None:
        return ABSENT
    rounded = Decimal(f"{value:.9f}").quantize(Decimal("0.01"), ROUND_HALF_UP)
    return f"{rounded:{sign}z}".replace("-", "−")


def format_mean(estimate: Estimate | None) -> str:
    return number(estimate.mean if estimate else None)


def format_interval(estimate: Estimate | None, sign: str = "") -> str:
    """Write an estimate as `mean ± half width`, or as its mean if it has no interval."""
    if estimate is None or estimate.half_width is None:
        return number(estimate.mean if estimate else None, sign)
    return f"{number(estimate.mean, sign)} ± {number(estimate.half_width)}"


def listed(labels: Iterable[str]) -> str:
    """Name the first few rows in full, since labels often differ only at their ends."""
    names = list(dict.fromkeys(labels))
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more


def on_split(split_seed: int | None) -> str:
    """Return the words that name a split seed after a run or a dataset, if there is one."""
    return "" if split_seed is None else f", split seed {split_seed}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def format_p(p: float | None) -> str:
    if p is None:
        return ABSENT
    return "< 0.001" if p < 0.001 else f"{p:.3f}"
