"""Splitting a stage by rows, and joining the pieces' tables and arrays again.

Rounding depends a little on which rows share a batch. So rows are cut into blocks of a fixed size,
no batch spans two blocks, and a piece is a whole number of blocks. The batches, and with them every
bit of the result, are then the same however the stage is split.
"""

import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from vqalab.store.arrays import ArrayWriter, MappedRows, TableWriter
from vqalab.store.artefact import Artefact, Draft
from vqalab.store.pieces import Join, Piece
from vqalab.store.stage import Batching, Stage
from vqalab.store.work_item import StageRun

# The count does not follow the hardware, so that a run can be resumed on any other.
_MOST_PIECES = 32
_ROWS_PER_COPY = 1024

Facts = dict[str, Any]
MergeFacts = Callable[[Sequence[Facts], int], Facts]
"""Makes a stage's facts from those of its pieces and its number of rows."""


class RowRange(NamedTuple):
    """The positions that a piece covers, in the order in which its stage visits the rows."""

    start: int = 0
    stop: int | None = None

    def batches(self, order: np.ndarray, size: int, block: int | None = None) -> list[np.ndarray]:
        """Cut its share of `order` into batches of at most `size`, none of which spans two blocks.

        By default, a block is one batch.
        """
        rows, block = order[self.start : self.stop], block or size
        blocks = (rows[start : start + block] for start in range(0, len(rows), block))
        return [part[n : n + size] for part in blocks for n in range(0, len(part), size)]


ALL_ROWS = RowRange()


def split_by_rows(
    stage: Stage, rows: int, *, block: int, least: int, merge_facts: MergeFacts | None = None
) -> Stage:
    """Return `stage` so that it is computed in pieces of about `least` rows or more, if two fit.

    Its function takes a `RowRange` as `piece`, and writes those rows of each of its tables and
    arrays. Its other files, and without `merge_facts` its facts, are the same in every piece.
    """
    blocks = math.ceil(rows / block)
    count = min(rows // least, blocks, _MOST_PIECES)

    def split(whole: Stage) -> Stage:
        if whole.function != stage.function:  # A user's family has put its own in its place.
            return whole
        starts = [blocks * n // count * block for n in range(count)]
        pieces = []
        for number, piece in enumerate(map(RowRange, starts, [*starts[1:], None]), 1):
            arguments: dict[str, Any] = {**whole.arguments, "piece": piece}
            pieces.append(Piece.of(whole, piece, f"piece {number}/{count}", arguments=arguments))
        # A sweep's settings end together, as they would unsplit, and so are scored together too.
        batching = Batching("rows", whole.batching.most if whole.batching else 1)
        arguments = {"rows": rows, "merge_facts": merge_facts}
        return Join.of(whole, pieces, function=_join_rows, arguments=arguments, batching=batching)

    return replace(stage, split=split) if count > 1 else stage


def _join_rows(
    runs: Sequence[StageRun], rows: Sequence[int], merge_facts: MergeFacts | None
) -> list[Facts]:
    results = []
    for run, count in zip(runs, rows, strict=True):
        for name in run.pieces[0].manifest["files"]:
            _join_file(name, run.pieces, run.output)
        facts = [piece.facts for piece in run.pieces]
        results.append(merge_facts(facts, count) if merge_facts else facts[0])
    return results


def _join_file(name: str, pieces: Sequence[Artefact], output: Draft) -> None:
    """Write one file of the whole stage, without holding much of it in memory."""
    files = [piece / name for piece in pieces]
    if name.endswith(".parquet"):
        with TableWriter(output / name) as table:
            for file in files:
                with pq.ParquetFile(file) as source:
                    for group in range(source.num_row_groups):
                        table.append(source.read_row_group(group))
    elif name.endswith(".npy"):
        mapped = MappedRows(files)
        array = ArrayWriter(output / name, len(mapped))
        for rows in ALL_ROWS.batches(np.arange(len(mapped)), _ROWS_PER_COPY):
            array.append(mapped[rows])
    else:
        shutil.copyfile(files[0], output / name)
