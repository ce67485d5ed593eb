"""Each question type's accuracy, and its answers in train, in test and from each model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import pyarrow as pa

from vqalab.data.parts import TEST
from vqalab.metrics.answers import accuracy_by_question_type, unrounded
from vqalab.report.page.drawing import COLOURS, Plot, panels, rows_for, short
from vqalab.report.page.samples import TestSet
from vqalab.report.table import Table, number
from vqalab.study.plan import Plan

Counts = dict[str, Counter[str]]
"""Of the answers, by question type."""

_MOST_TYPES, _TYPES_PLOTTED = 100, 4
_SEGMENT_COLOURS = (*COLOURS[:6], "#8c6d31", "#dddddd")
_REST = "(others)"


@dataclass(frozen=True)
class TypeShares:
    name: str
    questions: int
    answers: list[str]
    bars: list[tuple[str, list[float]]]
    """Each source's percentages, one for each of `answers`."""

    @property
    def colours(self) -> list[str]:
        return [*_SEGMENT_COLOURS[: len(self.answers) - 1], _SEGMENT_COLOURS[-1]]


@dataclass(frozen=True)
class Distributions:
    title: str
    types: list[TypeShares]
    distances: Table

    @classmethod
    def of(cls, tested: TestSet) -> "Distributions":
        split, columns = tested.dataset.split, ("question_type", "answer")
        test = split.test.select(*columns).read()
        sources = {"Test": _counted(test)}
        trains = {
            own.summary.scored(own.cell)[TEST].dataset.split.train.select(*columns).key
            for own in tested.runs
            if own.summary.data.is_trained
        }
        if tested.dataset.settings.is_trained and len(trains) == 1:  # else there is no one prior
            sources = {"Train": _counted(split.train.select(*columns).read())} | sources
        models = [
            (run.summary.label, _counted(test.set_column(1, "answer", run.answers)))
            for run in tested.runs
        ]
        sizes = Counter({name: own.total() for name, own in sources["Test"].items()})
        every = [*sources.items(), *models]
        types = [
            _shares(name, size, every, sources) for name, size in sizes.most_common(_MOST_TYPES)
        ]
        rows = [
            [label, *(number(_distance(own, other, sizes)) for other in sources.values())]
            for label, own in models
        ]
        distances = Table(
            f"How far each model's answers are from train's and test's on {tested.title}",
            ["Variant", *(f"From {name.lower()}" for name in sources)],
            rows,
        )
        return cls(tested.title, types, distances)

    def plots(self) -> Iterator[Plot]:
        shown = self.types[:_TYPES_PLOTTED]
        plot = Plot("answers", f"Answers to the commonest question types of {self.title}.")
        with plot.drawn(rows_for(len(shown), 2) * (1.1 + 0.2 * len(shown[0].bars))) as figure:
            for axes, own in zip(panels(figure, len(shown), 2, sharey=True), shown, strict=True):
                rows, starts, bars = range(len(own.bars)), [0.0] * len(own.bars), []
                for column, colour in enumerate(own.colours):
                    widths = [shares[column] for _, shares in own.bars]
                    bars.append(axes.barh(rows, widths, left=starts, color=colour))
                    starts = [start + width for start, width in zip(starts, widths, strict=True)]
                axes.set_yticks(rows, short(label for label, _ in own.bars))
                axes.set(
                    title=short([own.name])[0],
                    xlim=(0, 100),
                    ylim=(len(rows) - 0.5, -0.5),
                    xticks=[],
                )
                below = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "fontsize": 7}
                names = [answer[:12] for answer in own.answers]
                axes.legend(bars, names, ncols=4, handlelength=1, columnspacing=0.8, **below)
        yield plot


def accuracy_by_type(tested: TestSet, plan: Plan) -> Table:
    """Means over each row's runs on this test set."""
    types = tested.dataset.split.test.select("question_type").read()[0].filter(tested.counted)
    columns = []
    for run in tested.runs:
        cells = (
            cell for cell in run.summary.cells if cell.model.split_seed == run.cell.model.split_seed
        )
        scores = (plan.cache.artefact(run.summary.scored(cell)[TEST].score) for cell in cells)
        columns.append([accuracy_by_question_type(s.table("scores"), unrounded) for s in scores])
    return Table(
        f"Test accuracy by question type on {tested.title}",
        ["Question type", "Questions", *(run.summary.label for run in tested.runs)],
        [
            [name, f"{count:,}"]
            + [number(fmean(s[name] for s in own) if name in own[0] else None) for own in columns]
            for name, count in Counter(types.to_pylist()).most_common(_MOST_TYPES)
        ],
    )


def _counted(table: pa.Table) -> Counts:
    groups = table.group_by(["question_type", "answer"], use_threads=False).aggregate(
        [([], "count_all")]
    )
    counts: Counts = defaultdict(Counter)
    for name, answer, count in zip(*groups.to_pydict().values(), strict=True):
        counts[name][answer or ""] += count
    return counts


def _shares(
    name: str, size: int, every: Sequence[tuple[str, Counts]], sources: dict[str, Counts]
) -> TypeShares:
    """The answers shown are those with the largest share anywhere, train's and test's first."""
    weights = Counter[str]()
    for label, counts in every:
        total = counts[name].total()
        for answer, count in counts[name].items():
            share = count / total / (1 if counts is sources.get(label) else 2)
            weights[answer] = max(weights[answer], share)  # type: ignore[assignment]
    answers = [answer for answer, _ in weights.most_common(len(_SEGMENT_COLOURS) - 1)]
    bars = []
    for label, counts in every:
        total = counts[name].total()
        named = [counts[name][answer] for answer in answers]
        bars.append((label, [100 * own / (total or 1) for own in (*named, total - sum(named))]))
    return TypeShares(name, size, [*answers, _REST], bars)


def _distance(said: Counts, given: Counts, sizes: Counter[str]) -> float | None:
    """The share of answers that would have to change, over the types that train has too."""
    changed = counted = 0.0
    for name, size in sizes.items():
        if total := given[name].total():
            alike = sum(
                min(n / size, given[name][answer] / total) for answer, n in said[name].items()
            )
            changed, counted = changed + size * (1 - alike), counted + size
    return 100 * changed / counted if counted else None
