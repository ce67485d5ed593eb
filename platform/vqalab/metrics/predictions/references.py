"""The questions that prediction files are scored on, and matching the files to them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.schema import is_labelled
from vqalab.data.source import Source
from vqalab.data.tables.files import has_csv
from vqalab.data.tables.formats import TABLE_FORMATS
from vqalab.data.tables.rows import Reading
from vqalab.errors import InputError, named
from vqalab.metrics.predictions.file import Layout, PredictionFile
from vqalab.store.files import File


@dataclass(frozen=True)
class References:
    format: str
    title: str
    labels: pa.Table
    reading: Reading
    is_csv: bool

    @classmethod
    def of(cls, source: Source, split: str | None) -> "References":
        if split is None and (len(source.files) > 1 or source.format not in TABLE_FORMATS):
            raise InputError(f"say with --split which to score: {', '.join(source.files)}")
        labels = source.read(split and split.lower(), reading := source.reading(for_scoring=True))
        if not pc.all(is_labelled(labels)).as_py():
            raise InputError(
                f"split 'test' of {source.path} has no answers; only a leaderboard scores it"
            )
        title = f"{source.format} {split or ''}".strip() + source.options.selection
        return cls(source.format, title, labels, reading, has_csv(source.files))

    def predictions_in(self, file: Path, layout: Layout) -> PredictionFile:
        return PredictionFile.read(File(str(file)), self.labels, self.format, layout)


def matched(
    labels: pa.Table,
    files: Sequence[PredictionFile],
    left_out: Collection[str],
    missing: str,
    ignore_extra: bool,
) -> tuple[pa.Table, list[dict[str, int]]]:
    """The questions to score, and how many ids each file lacks or has besides."""
    known = set(labels["id"].to_pylist())
    problems, counts, skipped = [], [], set[str]()
    for file in files:
        lacking = file.missing(labels)
        extra = [id for id in file.entries if id not in known and id not in left_out]
        if known.isdisjoint(file.entries):
            raise InputError(
                f"{file.name}: none of its ids is in this split. It has {named([*file.entries])}; "
                f"the split has {named(labels['id'].to_pylist())}"
            )
        if lacking and missing == "error":
            problems.append(
                f"{file.name}: {len(lacking):,} of {len(known):,} questions are missing: "
                f"{named(lacking)}. If the file is meant to answer only a part, such as a study's "
                "test set, use --missing skip. --missing wrong scores them 0."
            )
        if extra and not ignore_extra:
            problems.append(
                f"{file.name}: {len(extra):,} extra ids are not in this split: {named(extra)}. "
                "Use --ignore-extra to leave them out."
            )
        counts.append({"missing": len(lacking), "extra": len(extra)})
        skipped.update(lacking if missing == "skip" else ())
    InputError.raise_for(problems)
    if len(skipped) == len(known):
        raise InputError("no question has a prediction in every file")
    return labels.filter(pc.invert(pc.is_in(labels["id"], pa.array(skipped, pa.string())))), counts
