"""Each question type's accuracy, and its answers in train, in test and from each model."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import nlargest
from math import ceil
from statistics import fmean

import numpy as np
import pyarrow as pa

from vqalab.errors import shortened
from vqalab.metrics.answers import accuracy_by_question_type, unrounded
from vqalab.report.page.drawing import COLOURS, Plot, add_panels, height_of, wrap_labels
from vqalab.report.page.testsets import TestSet
from vqalab.report.table import ABSENT, Table, number

_Counts = dict[str, Counter[str]]
"""How often each answer is given, by question type."""

_MAX_TYPES, _TYPES_PLOTTED, _MAX_ANSWER_LENGTH = 100, 4, 100
_SEGMENT_COLOURS = (*COLOURS[:6], "#b5a642", "#dddddd")


@dataclass(frozen=True)
class TypeShares:
    """The shares of one question type's main answers, in the data and from each model."""

    name: str
    questions: int
    answers: list[str]
    bars: list[tuple[str, list[float]]]
    """Each bar's label, with its percentage for each of `answers`."""

    @property
    def colours(self) -> list[str]:
        return [*_SEGMENT_COLOURS[: len(self.answers) - 1], _SEGMENT_COLOURS[-1]]


@dataclass(frozen=True)
class TypeAnalysis:
    """What the page shows of one test set's question types."""

    title: str
    has_train: bool
    """Whether train's answers are among the bars."""
    accuracies: Table
    types: list[TypeShares]
    distances: Table
    plot: Plot


def analyse_types(test_set: TestSet) -> TypeAnalysis:
    split, columns = test_set.dataset.split, ("question_type", "answer")
    test = split.test.select(*columns).read()
    train_keys = {
        run.tested.dataset.split.train.select(*columns).key
        for run in test_set.runs
        if run.summary.data.is_trained
    }
    priors = {}
    # Rows that were trained on different questions have no one prior to follow.
    if test_set.dataset.settings.is_trained and len(train_keys) == 1:
        priors["Train"] = _count_answers(split.train.select(*columns).read())
    priors["Test"] = _count_answers(test)
    models = [
        (run.summary.label, _count_answers(test.set_column(1, "answer", run.answers)))
        for run in test_set.runs
    ]
    sizes = Counter({name: answers.total() for name, answers in priors["Test"].items()})
    types = [_shares(name, size, priors, models) for name, size in sizes.most_common(_MAX_TYPES)]
    distances = {"Variant": [label for label, _ in models]}
    for part, prior in priors.items():
        distances[f"From {part.lower()}"] = [number(_distance(m, prior, sizes)) for _, m in models]
    parts = " and ".join(f"{part.lower()}'s" for part in priors)
    title = f"How far each model's answers are from {parts} on {test_set.title}"
    table = Table.from_columns(title, distances)
    plot = _share_plot(types[:_TYPES_PLOTTED], test_set.title)
    return TypeAnalysis(
        test_set.title, "Train" in priors, _accuracy_table(test_set), types, table, plot
    )


def _share_plot(types: Sequence[TypeShares], title: str) -> Plot:
    plot = Plot("answers", f"Answers to the commonest question types of {title}.")
    labels = wrap_labels(label for label, _ in types[0].bars)
    answers = {shares.name: wrap_labels(shares.answers, 16) for shares in types}
    legend_height = max(ceil(len(names) / 2) * height_of(names) for names in answers.values())
    panel_height = 0.6 + len(labels) * (height_of(labels) + 0.05) + legend_height
    with plot.draw(ceil(len(types) / 2) * panel_height) as figure:
        for axes, shares in zip(add_panels(figure, len(types), 2, sharey=True), types, strict=True):
            rows, starts, segments = range(len(shares.bars)), np.zeros(len(shares.bars)), []
            for column, colour in enumerate(shares.colours):
                widths = [percentages[column] for _, percentages in shares.bars]
                segments.append(axes.barh(rows, widths, left=starts, color=colour))
                starts = starts + widths
            axes.set_yticks(rows, labels)
            axes.set_title(*wrap_labels([shares.name], 28))
            axes.set(xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5), xticks=[])
            below = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "fontsize": 7}
            axes.legend(
                segments, answers[shares.name], ncols=2, handlelength=1, columnspacing=0.8, **below
            )
    return plot


def _accuracy_table(test_set: TestSet) -> Table:
    """Return each question type's accuracy, averaged over each row's runs on this test set."""
    types = test_set.dataset.split.test.select("question_type").read()[0]
    sizes = Counter(types.filter(test_set.is_counted).to_pylist()).most_common(_MAX_TYPES)
    rows = {name: [name, f"{size:,}"] for name, size in sizes}
    for first in test_set.runs:
        runs = [
            accuracy_by_question_type(tested.score.table("scores"), unrounded)
            for cell, tested in zip(first.summary.cells, first.summary.test_parts, strict=True)
            if cell.split_seed == first.cell.split_seed
        ]
        for name, row in rows.items():
            row.append(number(fmean(run[name] for run in runs)) if name in runs[0] else ABSENT)
    header = ["Question type", "Questions", *(run.summary.label for run in test_set.runs)]
    return Table(f"Test accuracy by question type on {test_set.title}", header, list(rows.values()))


def _count_answers(table: pa.Table) -> _Counts:
    groups = table.group_by(["question_type", "answer"], use_threads=False)
    columns = groups.aggregate([([], "count_all")]).to_pydict().values()
    counts: _Counts = defaultdict(Counter)
    for name, answer, count in zip(*columns, strict=True):
        counts[name][answer or ""] += count
    return counts


def _shares(
    name: str, size: int, priors: dict[str, _Counts], models: list[tuple[str, _Counts]]
) -> TypeShares:
    """Show the answers with the largest share in any bar, counting a model's shares half."""
    sources = [*priors.items(), *models]
    weights = defaultdict[str, float](float)
    for index, (_, counts) in enumerate(sources):
        total = counts[name].total()
        for answer, count in counts[name].items():
            share = count / total / (1 if index < len(priors) else 2)
            weights[answer] = max(weights[answer], share)
    answers = nlargest(len(_SEGMENT_COLOURS) - 1, weights, key=weights.__getitem__)
    bars = []
    for label, counts in sources:
        total = counts[name].total()
        shown = [counts[name][answer] for answer in answers]
        bars.append((label, [100 * count / (total or 1) for count in (*shown, total - sum(shown))]))
    names = [shortened(answer, _MAX_ANSWER_LENGTH) or "(none)" for answer in answers]
    return TypeShares(name, size, [*names, "(others)"], bars)


def _distance(model: _Counts, prior: _Counts, sizes: Counter[str]) -> float | None:
    """Return the percentage of a model's answers that would have to change to match `prior`.

    It is over the question types that `prior` has too.
    """
    changed = counted = 0.0
    for name, size in sizes.items():
        if total := prior[name].total():
            answers = model[name].items()
            overlap = sum(min(n / size, prior[name][answer] / total) for answer, n in answers)
            changed, counted = changed + size * (1 - overlap), counted + size
    return 100 * changed / counted if counted else None
