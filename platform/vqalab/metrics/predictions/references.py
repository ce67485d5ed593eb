"""Read the questions that prediction files are scored on, and match the files' ids to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.schema import is_labelled
from vqalab.data.source import Source
from vqalab.data.tables.files import has_csv
from vqalab.data.tables.formats import TABLE_FORMATS
from vqalab.data.tables.rows import ReadContext
from vqalab.errors import InputError, named
from vqalab.metrics.predictions.file import PredictionFile, PredictionLayout
from vqalab.store.files import File

MISSING_RULES = ("error", "wrong", "skip")


@dataclass(frozen=True)
class References:
    """The labelled questions of one split, and how they were read."""

    format: str
    title: str
    """The heading under which their scores are printed."""
    labels: pa.Table
    reading: ReadContext
    is_csv: bool

    @classmethod
    def read(cls, source: Source, split: str | None) -> "References":
        if split is None and (len(source.files) > 1 or source.format not in TABLE_FORMATS):
            raise InputError(f"say with --split which to score: {', '.join(source.files)}")
        reading = source.reading(for_scoring=True)
        labels = source.read(split.lower() if split else None, reading)
        if not pc.all(is_labelled(labels)).as_py():
            raise InputError(
                f"split 'test' of {source.path} has no answers; only a leaderboard scores it"
            )
        title = f"{source.format} {split or ''}".strip() + source.options.selection
        return cls(source.format, title, labels, reading, has_csv(source.files))

    def read_predictions(self, path: Path, layout: PredictionLayout) -> PredictionFile:
        return PredictionFile.read(File(str(path)), self.labels, self.format, layout)

    def match(
        self, files: Sequence[PredictionFile], missing: str, ignore_extra: bool
    ) -> "References":
        """Return the references to score on, and record each file's missing and extra ids in it.

        `missing` and `ignore_extra` say which of those ids are allowed, as in `vqalab.score`.
        """
        ids = self.labels["id"].to_pylist()
        known, problems, skipped = set(ids), [], set[str]()
        for file in files:
            if known.isdisjoint(file.entries):
                raise InputError(
                    f"{file.name}: none of its ids is in this split. It has "
                    f"{named([*file.entries])}; the split has {named(ids)}"
                )
            lacking = file.missing_ids(self.labels)
            extra = [i for i in file.entries if i not in known and i not in self.reading.left_out]
            file.counts.update(missing=len(lacking), extra=len(extra))
            if lacking:
                file.protocol["missing"] = "skipped" if missing == "skip" else "scored 0"
                if missing == "skip":
                    skipped.update(lacking)
                elif missing == "error":
                    problems.append(
                        f"{file.name}: {len(lacking):,} of {len(known):,} questions are missing: "
                        f"{named(lacking)}. If the file is meant to answer only a part, such as a "
                        "study's test set, use --missing skip. --missing wrong scores them 0."
                    )
            if extra:
                file.protocol["extra"] = "left out"
                if not ignore_extra:
                    problems.append(
                        f"{file.name}: {len(extra):,} extra ids are not in this split: "
                        f"{named(extra)}. Use --ignore-extra to leave them out."
                    )
        InputError.raise_for(problems)
        if len(skipped) == len(known):
            raise InputError("no question has a prediction in every file")
        is_skipped = pc.is_in(self.labels["id"], pa.array(skipped, pa.string()))
        return replace(self, labels=self.labels.filter(pc.invert(is_skipped)))
