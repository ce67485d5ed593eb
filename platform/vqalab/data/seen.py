"""Recording the questions that a model learned from, to find them in a later study's test set.

A question counts by its words and its image's bytes, so a resized copy of an image goes unnoticed.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vqalab.data.parts import Part, Rows
from vqalab.store.artefact import Artefact
from vqalab.store.bundle_index import BundleIndex, BundlePart
from vqalab.store.keys import digest
from vqalab.store.stage import Stage
from vqalab.store.work_item import StageRun


def seen_stage(parts: Sequence[Part], earlier: Sequence[BundlePart]) -> Stage:
    """Return the stage that saves a hash of each question of `parts`, with the `earlier` ones."""
    rows = [part.select("image", "question") for part in parts]
    return Stage("seen", save_seen, {"rows": rows, "earlier": list(earlier)})


def seen_parts(bundle: BundleIndex) -> list[BundlePart] | None:
    """Return each member's record, or None if one has none, as up to vqalab 0.3."""
    if not all("seen" in member for member in bundle.members):
        return None
    return [bundle.part(member["seen"]) for member in bundle.members]


def overlap_stage(seen: Sequence[BundlePart], part: Part) -> Stage:
    """Return the stage whose fact `count` says how many of a part's questions were seen."""
    arguments = {"seen": list(seen), "rows": part.select("image", "question")}
    return Stage("seen-in-test", count_seen, arguments)


def save_seen(run: StageRun, rows: Sequence[Rows], earlier: Sequence[Artefact]) -> None:
    arrays = [*map(_hashes, rows), *(record.array("seen") for record in earlier)]
    run.output.save_array("seen", np.unique(np.concatenate([np.zeros(0, np.uint64), *arrays])))


def count_seen(run: StageRun, seen: Sequence[Artefact], rows: Rows) -> dict[str, Any]:
    known = np.concatenate([record.array("seen") for record in seen])
    return {"count": int(np.isin(_hashes(rows), known).sum())}


def _hashes(rows: Rows) -> np.ndarray:
    pairs = zip(*rows.read().to_pydict().values(), strict=True)
    texts = (" ".join([image, *question.casefold().split()]) for image, question in pairs)
    return np.array([int(digest(text.encode())[:16], 16) for text in texts], np.uint64)
