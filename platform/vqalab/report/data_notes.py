"""Notes on the data behind the tables: its sizes, its overlaps and how much of it is tested."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.parts import CHANGED_VAL, TEST, TRAIN, VAL, Part
from vqalab.data.schema import with_column
from vqalab.data.settings import EvaluationData, MixedData
from vqalab.report.summary import RowSummary
from vqalab.report.table import on_split
from vqalab.study.datasets import CellData, CellDataset
from vqalab.study.rows import Row

_FEW_QUESTIONS = 100
_PART_TITLES = {
    TRAIN: "train",
    VAL: "validation",
    CHANGED_VAL: "changed-prior validation",
    TEST: "test",
}


def data_notes(summaries: Sequence[RowSummary], searched: Collection[Row]) -> Iterator[str]:
    """Yield the notes. `searched` are the rows whose settings a search has chosen."""
    choices = defaultdict[CellData, set[str]](set)
    for cell in (cell for summary in summaries for cell in summary.cells):
        if any("best_epoch" in trained.facts for trained in cell.trained.values()):
            choices[cell.data].add("epochs")
        if cell.swept or cell.row in searched or cell.row.combine == "fitted":
            choices[cell.data].add("settings")
    used = dict.fromkeys((cell.data, cell.split_seed) for s in summaries for cell in s.cells)
    for data, split_seed in used:
        for dataset in data.datasets:
            yield from _dataset_notes(dataset, split_seed if dataset.settings.resplit else None)
        if choices[data] and (size := data.split.validation[0].size) < _FEW_QUESTIONS:
            chosen = " and ".join(sorted(choices[data])).capitalize()
            yield f"{chosen} were chosen on only {size} validation questions."
    yield from (f"† {summary.caveat}." for summary in summaries if summary.caveat)
    yield from _coverage_notes([dataset for data, _ in used for dataset in data.datasets])


def _coverage_notes(datasets: Sequence[CellDataset]) -> Iterator[str]:
    """Say how much of a dataset its test sets hold together, if it is split more than once."""
    splits_of = defaultdict(set)
    for dataset in datasets:
        if dataset.settings.resplit and dataset.settings.is_tested:
            splits_of[dataset.settings].add(dataset.split)
    for settings, splits in splits_of.items():
        if len(splits) > 1:
            ids = pa.concat_tables(split.test.select("id").read() for split in splits)["id"]
            artefact = next(iter(splits)).artefact
            labelled = _PART_TITLES.keys() & artefact.facts["parts"]
            total = artefact.facts["unused"] + sum(Part(artefact, name).size for name in labelled)
            share = 100 * len(ids.unique()) / total
            yield f"The {len(splits)} test splits together hold {share:.1f}% of {settings.label}."


def _dataset_notes(dataset: CellDataset, split_seed: int | None) -> Iterator[str]:
    settings, facts = dataset.settings, dataset.split.artefact.facts
    sizes = ", ".join(
        f"{Part(dataset.split.artefact, part).size:,} {title}"
        for part, title in _PART_TITLES.items()
        if part in facts["parts"] and (settings.is_tested if part == TEST else settings.is_trained)
    )
    note = f"Questions of {settings.label}{on_split(split_seed)}: {sizes}"
    note += f", {facts['unused']:,} unused." if facts["unused"] else "."
    if isinstance(settings, EvaluationData):
        note += " The study only tests, so it has no train or validation questions."
    elif coverage := facts.get("coverage"):
        note += (
            f" Train with validation covers {coverage['question_words']}% of test's "
            f"question words, and its top 1,000 answers {coverage['answers']}% of test's."
        )
        if settings.validation == "changing-priors" and CHANGED_VAL not in facts["parts"]:
            note += " Train had no group to spare, so ordinary validation made the choices."
    if overlap := facts.get("val_images_in_train"):
        note += f" {overlap:,} images of the data's own validation split are also in train."
    if settings.is_trained and settings.is_tested and (leaked := _count_leaked(dataset)):
        note += f" {leaked:,} test questions are also in train, so scores may be high."
    if dataset.overlap and isinstance(settings, MixedData):
        fate = "were dropped" if settings.overlap == "drop" else "were kept, so scores may be high"
        note += (
            f" {dataset.overlap:,} of train and validation are on photos that another dataset "
            f"holds out, and {fate}."
        )
    yield note
    if facts.get("unanswered") and settings.leaderboard and settings.is_tested:
        yield "No leaderboard file: some of the unlabelled split's images were not found."


def _count_leaked(dataset: CellDataset) -> int:
    """Count the test questions that train has too, about the same image.

    Only the split of a user's table can have any. Ours and the official ones keep images or groups
    apart.
    """
    if not dataset.settings.is_table or dataset.settings.resplit:
        return 0
    names = ["image", "question"]
    test, train = (
        with_column(rows := part.select(*names).read(), "question", pc.utf8_lower(rows["question"]))
        for part in (dataset.split.test, dataset.split.train)
    )
    return test.join(train, names, join_type="left semi").num_rows
