"""The stage with which a bundle answers a study's test questions, for `family: bundle`."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqalab.bundles.batches import answer_in_batches, table_questions
from vqalab.bundles.feature_cache import DEFAULT_CACHE_MB, FeatureCache
from vqalab.bundles.format import Bundle
from vqalab.bundles.model import Model
from vqalab.bundles.replies import Reply
from vqalab.data.image_refs import PartImages
from vqalab.data.parts import Rows
from vqalab.devices.model_cache import cached_model
from vqalab.errors import InputError
from vqalab.models.imported.families import ROWS_PER_BLOCK
from vqalab.models.predictor import SharedModels
from vqalab.store.arrays import TableWriter
from vqalab.store.bundle_index import BundleIndex
from vqalab.store.row_pieces import ALL_ROWS, RowRange
from vqalab.store.work_item import StageRun

_COLUMNS = {
    "id": pa.string(),
    "answer": pa.string(),
    "confidence": pa.float32(),
    "top_answers": pa.list_(pa.string()),
    "top_confidences": pa.list_(pa.float32()),
}


def answer_part(
    run: StageRun,
    bundle: BundleIndex,
    rows: Rows,
    images: PartImages,
    explain: bool,
    piece: RowRange = ALL_ROWS,
) -> dict[str, Any]:
    """Save the bundle's predictions. The planner has checked that any code of its is trusted."""
    model = cached_model((bundle.key, run.device), lambda: _load(bundle, run.device))
    table, columns, notes = rows.read(), dict(_COLUMNS), dict[str, None]()
    if len(pc.list_flatten(table["choices"])):
        columns["choice"] = pa.string()
    if explain:
        columns["explanation"] = pa.string()
    questions = table_questions(table, [images.by_id[id] for id in images.ids], explain=explain)
    with TableWriter(run.output / "predictions.parquet") as writer:
        for block in piece.batches(np.argsort(images.ids, kind="stable"), ROWS_PER_BLOCK):
            for batch in answer_in_batches(model, [questions[row] for row in block]):
                saved = [_saved_row(question.id, reply) for question, reply in batch]
                writer.append(pa.Table.from_pylist(saved, pa.schema(columns)))
                notes |= {note: None for _, reply in batch for note in reply.get("notes", ())}
    return {"notes": [f"in some questions, {note}" for note in notes]}


def _load(planned: BundleIndex, device: str) -> Model:
    if (bundle := Bundle.open(planned.folder)).index.key != planned.key:
        raise InputError(f"{planned.folder} changed after the run began; run again")
    cache = FeatureCache(DEFAULT_CACHE_MB * 2**20)
    return Model(bundle, SharedModels(device), cache, trust_code=True)


def _saved_row(id: str, reply: Reply) -> dict[str, Any]:
    ranked = [reply, *reply["alternatives"]]
    return reply | {
        "id": id,
        "top_answers": [option["answer"] for option in ranked],
        "top_confidences": [option.get("confidence", 1.0) for option in ranked],
    }
