"""The notes under the tables, which say what a reader must know to trust them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from vqalab.decoding.settings import JOINT
from vqalab.metrics.hints import wordiness_hint
from vqalab.metrics.settings import JUDGED_BY_CHOICE
from vqalab.report.data_notes import data_notes
from vqalab.report.learning_notes import learning_notes
from vqalab.report.summary import RowSummary, other_methods, split_blocks
from vqalab.report.table import listed, on_split
from vqalab.report.verdicts import verdict_notes
from vqalab.study.records import CellRecord, ScoreRecord, StudyRecord
from vqalab.study.study import Study
from vqalab.study.unused_settings import shadows


def study_notes(record: StudyRecord, summaries: Sequence[RowSummary]) -> list[str]:
    """Return every note once, in the order in which the report shows them."""
    finished = [summary for summary in summaries if summary.cells]
    notes = [
        *_method_notes(record.study, finished),
        *verdict_notes(record.study.sequential, finished),
        *_choice_notes(finished),
        *_wordiness_notes(finished),
        *data_notes(finished, {row for search in record.searches for row in search.rows}),
        *record.input_notes,
        *_published_notes(record.study, summaries),
        *_comparability_notes(finished),
        *_setting_notes(record),
        *_stage_notes(finished),
        *learning_notes(finished),
        *_unfinished_notes(record),
    ]
    return list(dict.fromkeys(notes))


def _method_notes(study: Study, summaries: Sequence[RowSummary]) -> Iterator[str]:
    """Say what ±, Δ and * mean in this study."""
    has_splits = any(len(summary.by_split) > 1 for summary in summaries)
    baselines = _describe_baselines(summaries)
    if fixed := list(dict.fromkeys(s.row.label for s in summaries if s.row.is_fixed)):
        yield (
            f"Fixed rows ({listed(fixed)}) are one run each. Their ± and Δ count no variance "
            "between seeds of theirs, so they judge these predictions and not their method."
        )
    seedless = list(dict.fromkeys(s.row.label for s in summaries if s.stands_for_all_seeds))
    if seedless and all(summary.stands_for_all_seeds for summary in summaries):
        sources = f"{'splits and ' if has_splits else ''}test images"
        yield f"± is a 95% interval over {sources}, since no row depends on a seed."
    elif len(study.schema.seeds) == 1:
        covered = " ± is a 95% interval over splits and test images only." if has_splits else ""
        yield (
            "With one seed, nothing is known of the variance between seeds, and no difference is "
            f"tested{' for a row that depends on its seed' if seedless else ''}.{covered}"
        )
        if seedless != fixed:
            yield f"No seed changes {listed(seedless)}, whose ± counts the test images."
        if baselines:
            yield f"Δ is the difference from {baselines}."
        return
    else:
        sources = "seeds, splits" if has_splits else "seeds"
        yield f"± is a 95% interval over {sources} and test images."
        if len(study.schema.seeds) == 2:
            yield "Two seeds make it up to 12.7 standard errors wide on each side; three, 4.3."
    if baselines and study.sequential:
        yield (
            f"Δ is the paired difference from {baselines}; * marks p < 0.05. In accuracy, that p "
            "and Δ's interval are corrected for all rows and repeated looks."
        )
    elif baselines:
        yield f"Δ is the paired difference from {baselines}; * marks Holm-corrected p < 0.05."


def _describe_baselines(summaries: Sequence[RowSummary]) -> str | None:
    rows = [summary.baseline for summary in summaries if summary.baseline and summary.differences]
    if len(set(rows)) > 1:
        return f"{rows[0].variant_label} at the same grid point, or else from the table's first row"
    return rows[0].label if rows else None


def _choice_notes(summaries: Sequence[RowSummary]) -> Iterator[str]:
    """Say why the multiple-choice score is absent, or is over fewer questions than accuracy."""
    for summary in summaries:
        tested, label = summary.test_parts[0], summary.data.label
        counts = tested.score.facts["counts"]
        count = counts.get("multiple_choice", 0)
        if tested.dataset.split.test.has_unresolved_choices:
            yield f"{label} has no Choice: some answers are not among their choices."
        elif count not in (0, counts["questions"]):
            yield f"Choice is over the {count:,} test questions of {label} that have choices."
    runs = [tested.score.facts for summary in summaries for tested in summary.test_parts]
    is_expected = any(
        "multiple_choice" in run["metrics"] or run["protocol"]["evaluator"] in JUDGED_BY_CHOICE
        for run in runs
    )
    if is_expected and any("multiple_choice" in run["absent"] for run in runs):
        yield (
            "A row has no Choice if any of its runs gave an answer that is not among the choices; "
            "score.word_vectors would map those."
        )


def _wordiness_notes(summaries: Sequence[RowSummary]) -> Iterator[str]:
    """Name the generators that answer in sentences, and so score less than they know."""
    for summary in summaries:
        if summary.cells[0].decoding:
            tested = summary.test_parts[0]
            answers = tested.predictions.table("predictions", ["answer"])["answer"]
            references = tested.dataset.split.test.select("answer").read()["answer"]
            if hint := wordiness_hint(answers, references):
                yield f"{summary.row.label}: {hint} Its prompt could ask for a word or phrase."


def _published_notes(study: Study, summaries: Sequence[RowSummary]) -> Iterator[str]:
    if not (published := study.schema.published):
        return
    if published.note:
        yield f"Published by {published.source}: {published.note}"
    has_others = any(other_methods(study, block) for block in split_blocks(summaries).values())
    if has_others or any(summary.published for summary in summaries):
        yield f"Published scores are from {published.source}, and were not measured here."
    elif datasets := ", ".join(published.scores):
        yield f"Published scores are for {datasets} without a grid, so none stands beside these."


def _comparability_notes(summaries: Sequence[RowSummary]) -> Iterator[str]:
    """Name the rows that cannot be compared, that are identical, or that choose differently."""
    finished = {(summary.row, summary.block): summary for summary in summaries}
    first_label_with: dict[tuple[object, ...], str] = {}
    labels_by_mapping = defaultdict[str, dict[str, None]](dict)
    for (row, block), summary in finished.items():
        if summary.baseline and (summary.baseline, block) in finished and not summary.differences:
            tests = finished[summary.baseline, block].test_parts + summary.test_parts
            lack = "no run on the baseline's test questions"
            if len({tested.labels.key for tested in tests}) == 1 and row.is_imported:
                lack = "no kind of score in common with the baseline"
            yield f"{row.label} has {lack}, so it has no Δ."
        scores = tuple(part.score for cell in summary.cells for part in cell.scored)
        if (twin := first_label_with.setdefault(scores, row.label)) != row.label:
            yield f"{row.label} is the same computation as {twin}: no setting that it uses differs."
        if mapping := summary.test_parts[0].score.facts["protocol"].get("choice_mapping"):
            labels_by_mapping[mapping][row.label] = None
    if len(labels_by_mapping) > 1:
        ways = (f"{way} in {', '.join(labels)}" for way, labels in labels_by_mapping.items())
        yield f"Choices are made in different ways: {'; '.join(ways)}."


def _setting_notes(record: StudyRecord) -> Iterator[str]:
    """Name the oracles, and the rows that the grid or the search does not fully reach."""
    study = record.study
    for row in study.ensembles:
        if row.combine == "oracle":
            yield f"{row.label} takes each question's best member by its label, so it is no model."
    for row in study.rows:
        if row.borrowed_from:
            yield f"{row.label} has the settings of {row.borrowed_from}."
        for key in row.point:
            for fixed in shadows(row, key):
                yield f"In {row.variant_label}, {fixed} overrides the grid's {key}."
    if (settings := study.schema.search) is None:
        return
    searched = {row: search.keys for search in record.searches for row in search.rows}
    for row in study.rows:
        if row.is_imported or row.borrowed_from:
            continue
        if row not in searched:
            yield f"No searched setting applies to {row.label}, which is therefore untuned."
        elif left := [k for k in settings.space if row.is_open_to(k) and k not in searched[row]]:
            yield f"{', '.join(left)} is untuned in {row.label}; search.per_variant would tune it."


def _stage_notes(summaries: Sequence[RowSummary]) -> Iterator[str]:
    """Pass on each note of the stages behind the test scores, with the rows that it is about."""
    labels_by_note = defaultdict[str, dict[str, None]](dict)
    for summary in summaries:
        cells_by_note = defaultdict(list)
        for cell, tested in zip(summary.cells, summary.test_parts, strict=True):
            for note in dict.fromkeys(_run_notes(cell, tested)):
                cells_by_note[note].append(cell)
        for note, cells in cells_by_note.items():
            label = summary.row.label
            if len(cells) == 1 and len(summary.cells) > 1:
                label += f" at seed {cells[0].seed}{on_split(cells[0].split_seed)}"
            labels_by_note[note][label] = None
    for note, labels in labels_by_note.items():
        yield f"Stage {note} (in {', '.join(labels)})."
    stages = (stage for s in summaries for tested in s.test_parts for stage in tested.stages)
    devices = {stage.artefact.manifest["device"] for stage in stages if stage.kind != "light"}
    if len(devices) > 1:
        yield f"These results come from different kinds of device: {', '.join(sorted(devices))}."


def _run_notes(cell: CellRecord, tested: ScoreRecord) -> Iterator[str]:
    """Yield the notes on one test score, each after the name of the stage that it is about."""
    if JOINT in cell.decoding:
        yield "decoding: answers and explanations come from Q→AE"
    elif any(run["task"] == JOINT for run in cell.swept):
        yield "decoding: the row reports Q→A and then QA→E; `model.route: joint` would report Q→AE"
    facts = tested.score.facts
    if facts["protocol"].get("explained_answer") == "gold":
        yield "qa-e: it was given the right answer, not its own"
    if facts["explanations"]:
        yield f"score: explanations count for: {facts['protocol']['explanations']}"
        yield from (f"score: no {metric}: {why}" for metric, why in facts["absent"].items())
    # What reading the data noted is among the input notes already.
    for stage in [stage for stage in tested.stages if stage.title != "read"]:
        facts = stage.artefact.facts
        yield from (f"{stage.title}: {note}" for note in facts.get("notes", ()))
        if facts.get("best_epoch") == 1 and len(facts.get("curve", ())) > 1:
            yield f"{stage.title}: its first epoch was its best, so it may have learned little"


def _unfinished_notes(record: StudyRecord) -> Iterator[str]:
    if record.study.schema.same_subset and not record.has_same_subset:
        yield "No same subset: it needs all runs, and two rows that explain the same questions."
    total = len(record.cells) + len(record.unfinished)
    if failed := sum(error is not None for error in record.unfinished):
        yield f"{failed} of {total} runs failed; means are over the others."
    if pending := len(record.unfinished) - failed:
        yield f"{pending} of {total} runs have not finished."
