"""What a reader must know to trust the tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from vqalab.data.parts import TEST
from vqalab.decoding.settings import JOINT
from vqalab.metrics.settings import JUDGED_BY_CHOICE
from vqalab.report.data_notes import data_notes
from vqalab.report.learning_notes import epoch_notes, learning_notes
from vqalab.report.summary import RowSummary
from vqalab.report.table import on_split
from vqalab.store.stage import with_dependencies
from vqalab.study.cells import Cell
from vqalab.study.input_notes import input_notes
from vqalab.study.plan import Plan
from vqalab.study.unused_settings import shadows


def notes_of(plan: Plan, summaries: Sequence[RowSummary]) -> list[str]:
    notes = [
        *_method(plan, summaries),
        *_absent_choices(plan, summaries),
        *data_notes(summaries),
        *input_notes(plan),
        *_published(plan, summaries),
        *_comparability(plan, summaries),
        *_stages(plan, summaries),
        *learning_notes(plan, summaries),
        *_gaps(plan),
    ]
    return list(dict.fromkeys(notes))


def _method(plan: Plan, summaries: Sequence[RowSummary]) -> Iterator[str]:
    splits = any(len(summary.by_split) > 1 for summary in summaries)
    baselines = _baselines(summaries)
    if len(plan.study.schema.seeds) == 1:
        covered = " ± is a 95% interval over splits and test images only." if splits else ""
        yield (
            "With one seed, nothing is known of the variance between seeds, and no difference is "
            f"tested.{covered}"
        )
        if baselines:
            yield f"Δ is the difference from {baselines}."
        return
    yield f"± is a 95% interval over seeds{', splits' * splits} and test images."
    if len(plan.study.schema.seeds) == 2:
        yield "Two seeds make it up to 12.7 standard errors wide on each side; three, 4.3."
    if baselines:
        yield f"Δ is the paired difference from {baselines}; * marks Holm-corrected p < 0.05."


def _baselines(summaries: Sequence[RowSummary]) -> str | None:
    rows = list(
        dict.fromkeys(own.baseline for own in summaries if own.baseline and own.differences)
    )
    if len(rows) < 2:
        return rows[0].label if rows else None
    return f"{rows[0].variant_label} at the same grid point, or else from the table's first row"


def _absent_choices(plan: Plan, summaries: Sequence[RowSummary]) -> Iterator[str]:
    runs = [facts for summary in summaries for facts in summary.test_facts(plan)]
    is_expected = any(
        "multiple_choice" in own["metrics"] or own["protocol"]["evaluator"] in JUDGED_BY_CHOICE
        for own in runs
    )
    for summary in (summary for summary in summaries if summary.cells):
        tested, label = summary.scored(summary.cells[0])[TEST], summary.data.label
        counts = plan.cache.artefact(tested.score).facts["counts"]
        with_choices = counts.get("multiple_choice", 0)
        if tested.dataset.split.test.has_unresolved_choices:
            yield f"{label} has no Choice: some answers are not among their choices."
        elif with_choices not in (0, counts["questions"]):
            yield (
                f"Choice is over the {with_choices:,} test questions of {label} that have choices."
            )
    if is_expected and any("multiple_choice" in own["absent"] for own in runs):
        yield (
            "A row has no Choice if any of its runs gave an answer that is not among the choices; "
            "score.word_vectors would map those."
        )


def _published(plan: Plan, summaries: Sequence[RowSummary]) -> Iterator[str]:
    if not (published := plan.study.schema.published):
        return
    if published.note:
        yield f"Published by {published.source}: {published.note}"
    if any(summary.published for summary in summaries):
        yield f"Published scores are from {published.source}, and were not measured here."
    elif datasets := ", ".join(published.scores):
        yield f"Published scores are for {datasets} without a grid, so none stands beside these."


def _comparability(plan: Plan, summaries: Sequence[RowSummary]) -> Iterator[str]:
    finished = {(summary.row, summary.block): summary for summary in summaries if summary.cells}
    first_with: dict[tuple[str, ...], str] = {}
    for (row, block), summary in finished.items():
        if (summary.baseline, block) in finished and not summary.differences:
            yield f"{row.label} has no run on the baseline's test questions, so it has no Δ."
        runs = tuple(own.score.key for cell in summary.cells for own in cell.scored)
        if (twin := first_with.setdefault(runs, row.label)) != row.label:
            yield f"{row.label} is the same computation as {twin}: no setting that it uses differs."
    mappings = defaultdict[str, dict[str, None]](dict)
    for summary in finished.values():
        scored = plan.cache.artefact(summary.scored(summary.cells[0])[TEST].score)
        if mapping := scored.facts["protocol"].get("choice_mapping"):
            mappings[mapping][summary.row.label] = None
    if len(mappings.keys() - {"given"}) > 1:
        ways = (f"{mapping} in {', '.join(labels)}" for mapping, labels in mappings.items())
        yield f"Choices are made in different ways: {'; '.join(ways)}."
    for row in plan.study.ensembles:
        if row.combine == "oracle":
            yield f"{row.label} takes each question's best member by its label, so it is no model."
    for row in plan.study.rows:
        for key in row.point:
            for fixed in shadows(row, key):
                yield f"In {row.variant_label}, {fixed} overrides the grid's {key}."
    if (settings := plan.study.schema.search) is None:
        return
    searched = {row: search.space for search in plan.searches for row in search.rows}
    for row in plan.study.rows:
        if row not in searched:
            yield f"No searched setting applies to {row.label}, which is therefore untuned."
        elif left := [k for k in settings.space if row.is_open_to(k) and k not in searched[row]]:
            yield f"{', '.join(left)} is untuned in {row.label}; search.per_variant would tune it."


def _stages(plan: Plan, summaries: Sequence[RowSummary]) -> Iterator[str]:
    devices = set()
    said: dict[str, dict[str, None]] = defaultdict(dict)
    for summary in summaries:
        runs_with = defaultdict(list)
        for cell in summary.cells:
            tested = summary.scored(cell)[TEST].score
            notes = list(_on_protocol(cell, plan.cache.artefact(tested).facts))
            for stage in with_dependencies([tested]).values():
                if artefact := plan.cache.find(stage):
                    if stage.kind != "light":
                        devices.add(artefact.manifest["device"])
                    found = [*artefact.facts.get("notes", ()), *epoch_notes(artefact.facts)]
                    notes += [f"{stage.title}: {note}" for note in found]
            for note in dict.fromkeys(notes):
                runs_with[note].append(cell)
        for note, cells in runs_with.items():
            is_single = len(cells) == 1 < len(summary.cells)
            run = f" at seed {cells[0].model.seed}{on_split(cells[0].model.split_seed)}" * is_single
            said[note][summary.row.label + run] = None
    for note, labels in said.items():
        yield f"Stage {note} (in {', '.join(labels)})."
    if len(devices) > 1:
        yield f"These results come from different kinds of device: {', '.join(sorted(devices))}."


def _on_protocol(cell: Cell, scored: dict[str, Any]) -> Iterator[str]:
    if route := _route(cell):
        yield f"decoding: {route}"
    if scored["protocol"].get("explained_answer") == "gold":
        yield "qa-e: it was given the right answer, not its own"
    if scored["explanations"]:
        yield f"score: explanations count for: {scored['protocol']['explanations']}"
        yield from (f"score: no {metric}: {why}" for metric, why in scored["absent"].items())


def _route(cell: Cell) -> str | None:
    if JOINT in cell.model.decoding:
        return "answers and explanations come from Q→AE"
    if any(sweep.task == JOINT for sweep in cell.sweeper.sweeps):
        return "the row reports Q→A and then QA→E; `model.route: joint` would report Q→AE"
    return None


def _gaps(plan: Plan) -> Iterator[str]:
    gaps = Counter(
        plan.failure_of(entry) is None for entry in plan.entries if not plan.is_finished(entry)
    )
    if plan.study.schema.same_subset and not plan.same_subsets:
        yield "No same subset: it needs all runs, and two rows that explain the same questions."
    if gaps[False]:
        yield f"{gaps[False]} of {len(plan.entries)} runs failed; means are over the others."
    if gaps[True]:
        yield f"{gaps[True]} of {len(plan.entries)} runs have not finished."
