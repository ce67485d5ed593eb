"""What a reader must know to trust the tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa

from vqalab.data.parts import CHANGED_VAL, TEST, TRAIN, VAL, Part
from vqalab.data.settings import MixedData
from vqalab.decoding.settings import JOINT
from vqalab.report.summary import RowSummary
from vqalab.report.table import on_split
from vqalab.store.stage import ancestry
from vqalab.study.cells import Cell
from vqalab.study.data import Member
from vqalab.study.plan import Plan

_FEW_QUESTIONS = 100
_PART_TITLES = {
    TRAIN: "train",
    VAL: "validation",
    CHANGED_VAL: "changed-prior validation",
    TEST: "test",
}


def notes_of(plan: Plan, summaries: Sequence[RowSummary]) -> list[str]:
    notes = [
        *_method(plan, summaries),
        *_data(summaries),
        *_coverage(summaries),
        *_published(plan, summaries),
        *_comparability(plan, summaries),
        *_stages(plan, summaries),
        *_gaps(plan),
    ]
    return list(dict.fromkeys(notes))


def _method(plan: Plan, summaries: Sequence[RowSummary]) -> Iterator[str]:
    splits = any(len(summary.by_split) > 1 for summary in summaries)
    if len(plan.study.outline.seeds) == 1:
        covered = " ± is a 95% interval over splits and test images only." if splits else ""
        yield (
            "With one seed, nothing is known of the variance between seeds, and no difference is "
            f"tested.{covered}"
        )
        return
    yield f"± is a 95% interval over seeds{', splits' * splits} and test images."
    if len(plan.study.outline.seeds) == 2:
        yield "Two seeds make it up to 12.7 standard errors wide on each side; three, 4.3."
    if any("s_e" in summary.explanations for summary in summaries):
        yield "That of S_E is over runs only."
    if any(summary.differences for summary in summaries):
        yield "Δ is the paired difference from the baseline; * marks Holm-corrected p < 0.05."


def _data(summaries: Sequence[RowSummary]) -> Iterator[str]:
    cells = (cell for summary in summaries for cell in summary.cells)
    for data, split_seed in dict.fromkeys((cell.data, cell.split_seed) for cell in cells):
        for member in data.members:
            yield from _member(member, split_seed if member.settings.resplit else None)
        if (choosing := data.split.validation[0].size) < _FEW_QUESTIONS:
            yield f"Choices rest on only {choosing} validation questions."
    yield from (f"† {summary.caveat}." for summary in summaries if summary.caveat)


def _coverage(summaries: Sequence[RowSummary]) -> Iterator[str]:
    splits = defaultdict(set)
    for member in (own for s in summaries for cell in s.cells for own in cell.data.members):
        if member.settings.resplit and member.settings.is_tested:
            splits[member.settings].add(member.split)
    for settings, own in splits.items():
        if len(own) > 1:
            ids = pa.concat_tables(split.test.select("id").read() for split in own)["id"]
            artefact = next(iter(own)).artefact
            labelled = _PART_TITLES.keys() & artefact.facts["parts"]
            total = artefact.facts["unused"] + sum(Part(artefact, name).size for name in labelled)
            share = 100 * len(ids.unique()) / total
            yield f"The {len(own)} test splits together hold {share:.1f}% of {settings.label}."


def _published(plan: Plan, summaries: Sequence[RowSummary]) -> Iterator[str]:
    if not (published := plan.study.outline.published):
        return
    if published.note:
        yield f"Published by {published.source}: {published.note}"
    if any(summary.published for summary in summaries):
        yield f"Published scores are from {published.source}, and were not measured here."
    elif datasets := ", ".join(published.scores):
        yield f"Published scores are for {datasets} without a grid, so none stands beside these."


def _member(member: Member, split_seed: int | None) -> Iterator[str]:
    settings, facts = member.settings, member.split.artefact.facts
    used = {
        part: settings.is_tested if part == TEST else settings.is_trained for part in _PART_TITLES
    }
    sizes = ", ".join(
        f"{Part(member.split.artefact, part).size:,} {title}"
        for part, title in _PART_TITLES.items()
        if part in facts["parts"] and used[part]
    )
    note = f"Questions of {settings.label}{on_split(split_seed)}: {sizes}"
    note += f", {facts['unused']:,} unused." if facts["unused"] else "."
    if coverage := facts.get("coverage"):
        note += (
            f" Train with validation covers {coverage['question_words']}% of test's "
            f"question words, and its top 1,000 answers {coverage['answers']}% of test's."
        )
        if CHANGED_VAL not in facts["parts"]:
            note += " Train had no group to spare, so ordinary validation made the choices."
    if overlap := facts.get("val_images_in_train"):
        note += f" {overlap:,} images of the data's own validation split are also in train."
    if member.overlap and isinstance(settings, MixedData):
        fate = "were dropped" if settings.overlap == "drop" else "were kept, so scores may be high"
        note += (
            f" {member.overlap:,} of train and validation are on photos that another dataset holds "
            f"out, and {fate}."
        )
    yield note
    if facts.get("unanswered") and settings.leaderboard and settings.is_tested:
        yield "No leaderboard file: some of the unlabelled split's images were not found."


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
        scored = plan.ledger.artefact(summary.scored(summary.cells[0])[TEST].score)
        if mapping := scored.facts["protocol"].get("choice_mapping"):
            mappings[mapping][summary.row.label] = None
    if len(mappings.keys() - {"given"}) > 1:
        ways = (f"{mapping} in {', '.join(labels)}" for mapping, labels in mappings.items())
        yield f"Choices are made in different ways: {'; '.join(ways)}."
    for row in plan.study.ensembles:
        if row.combine == "oracle":
            yield f"{row.label} takes each question's best member by its label, so it is no model."
    if (settings := plan.study.outline.search) is None:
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
        tested = [summary.scored(cell)[TEST].score for cell in summary.cells]
        for stage in ancestry(tested).values():
            if artefact := plan.ledger.find(stage):
                if stage.kind != "light":
                    devices.add(artefact.manifest["device"])
                for note in artefact.facts.get("notes", ()):
                    said[f"{stage.title}: {note}"][summary.row.label] = None
        for stage in tested:
            scored = plan.ledger.artefact(stage).facts
            if route := _route(summary.cells[0]):
                said[f"decoding: {route}"][summary.row.label] = None
            if scored["protocol"].get("explained_answer") == "gold":
                said["qa-e: it was given the right answer, not its own"][summary.row.label] = None
            if scored["explanations"]:
                counted = f"explanations count for: {scored['protocol']['explanations']}"
                for note in (counted, *(f"no {m}: {why}" for m, why in scored["absent"].items())):
                    said[f"score: {note}"][summary.row.label] = None
    for note, labels in said.items():
        yield f"Stage {note} (in {', '.join(labels)})."
    if len(devices) > 1:
        yield f"These results come from different kinds of device: {', '.join(sorted(devices))}."


def _route(cell: Cell) -> str | None:
    if JOINT in cell.decoding:
        return "answers and explanations come from Q→AE"
    if any(sweep.task == JOINT for sweep in cell.sweeps):
        return "the row reports Q→A and then QA→E; `model.route: joint` would report Q→AE"
    return None


def _gaps(plan: Plan) -> Iterator[str]:
    gaps = Counter(
        plan.failure_of(slot) is None for slot in plan.slots if not plan.is_finished(slot)
    )
    if plan.study.outline.same_subset and not plan.same_subsets:
        yield "No same subset: it needs all runs, and two rows that explain the same questions."
    if gaps[False]:
        yield f"{gaps[False]} of {len(plan.slots)} runs failed; means are over the others."
    if gaps[True]:
        yield f"{gaps[True]} of {len(plan.slots)} runs have not finished."
