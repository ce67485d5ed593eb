"""The stage that decodes one task on one part, with all of a sweep's settings."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from vqalab.data.schema import has_items
from vqalab.decoding.settings import ANSWER, EXPLAIN, JOINT, Decoding, Task
from vqalab.devices.allocator import keeping_freed_memory
from vqalab.devices.model_cache import cached_model
from vqalab.devices.precision import autocast
from vqalab.models.family import Inputs
from vqalab.models.prompting.decoding_facts import decoding_facts
from vqalab.models.prompting.replies import predicted_answer
from vqalab.models.prompting.shots import gold_answer
from vqalab.models.prompting.templates import LETTER, Example
from vqalab.models.umae.design import Design
from vqalab.models.umae.generation import TextGenerator
from vqalab.models.umae.memory import HYPOTHESES_PER_PROMPT
from vqalab.models.umae.network import load_network
from vqalab.models.umae.stages import ROWS_PER_BLOCK
from vqalab.models.umae.vision_features import VisionLoader, images_per_batch
from vqalab.store.arrays import TableWriter
from vqalab.store.artefact import Artefact
from vqalab.store.row_pieces import ALL_ROWS, RowRange
from vqalab.store.work_item import StageRun
from vqalab.training.batching import by_image

_TEXT, _NUMBERS = pa.string(), pa.list_(pa.float32())
_COLUMNS = {
    ANSWER: {
        "answer": _TEXT,
        "confidence": pa.float32(),
        "top_answers": pa.list_(_TEXT),
        "top_confidences": _NUMBERS,
    },
    EXPLAIN: {"explanation": _TEXT, "explained": _TEXT},
    JOINT: {"answer": _TEXT, "explanation": _TEXT},
}
_CHOICE_COLUMNS = {
    None: {},
    LETTER: {"choice": _TEXT},
    "perplexity": {"choice": _TEXT, "perplexities": _NUMBERS},
}


def decode_part(
    runs: Sequence[StageRun],
    decoding: Sequence[Decoding],
    task: Task,
    design: Design,
    weights: Artefact | None,
    precision: str,
    dataset: int,
    inputs: Inputs,
    answers: Artefact | None,
    explains_choice: bool = False,
    chooses: bool = True,
    piece: RowRange = ALL_ROWS,
) -> list[dict[str, Any]]:
    """Save a table of predictions for each setting in `decoding`, in the run of the same index.

    QA→E adds its columns to the predictions in `answers`. It explains the right answers if the
    rows have them, and otherwise the predicted ones: the choices, with `explains_choice`.
    """
    device, decode_batch = runs[0].device, runs[0].options.decode_batch
    key = design, weights, weights and weights.weights_digest, device, precision
    network = cached_model(key, partial(load_network, design, weights, device, precision))
    loader = VisionLoader(network, inputs, precision)
    table = inputs["rows"].read().combine_chunks()
    earlier = answers.table("predictions").sort_by("id") if answers else table.select(["id"])
    objects = inputs["objects"].of(table["image"].to_pylist()) if "objects" in inputs else None
    is_gold = "answer" in table.column_names
    has_choices = "choices" in table.column_names and pc.any(has_items(table["choices"])).as_py()
    generator = TextGenerator(design, network, task, dataset, chooses=chooses and has_choices)
    schema = pa.schema(_COLUMNS[task] | _CHOICE_COLUMNS[generator.choice])

    def make_example(row: int, record: dict[str, Any], prediction: dict[str, Any]) -> Example:
        example = Example.of(record, objects[row] if objects else ())
        if task != EXPLAIN:
            return example
        answer = gold_answer(record) if is_gold else predicted_answer(prediction, explains_choice)
        return example._replace(answer=answer)

    settings = [(setting, run.seed) for setting, run in zip(decoding, runs, strict=True)]
    per_question = max(sum(setting.num_hypotheses for setting in decoding), HYPOTHESES_PER_PROMPT)
    order = by_image(np.arange(table.num_rows), loader.image_of)
    row_batches = piece.batches(order, max(decode_batch // per_question, 1), ROWS_PER_BLOCK)
    row_count = sum(map(len, row_batches))
    totals, done = [Counter[str]() for _ in runs], 0  # Each setting has its counts of warnings.
    with ExitStack() as stack, torch.inference_mode(), autocast(device, precision):
        stack.enter_context(keeping_freed_memory(device))
        writers = [stack.enter_context(TableWriter(r.output / "predictions.parquet")) for r in runs]
        loader.expect(row_batches)
        for rows in row_batches:
            old = earlier.take(rows)
            examples = list(map(make_example, rows, table.take(rows).to_pylist(), old.to_pylist()))
            images = loader.load(rows, images_per_batch(design.backbone, device))
            results = generator.generate(examples, images, settings, decode_batch)
            for writer, total, (predictions, counts) in zip(writers, totals, results, strict=True):
                new = pa.Table.from_pylist(predictions, schema)
                writer.append(pa.table(old.columns + new.columns, old.column_names + schema.names))
                total.update(counts)
            done += len(rows)
            runs[0].progress.report(f"question {done:,}/{row_count:,}")

    protocol = dict(answers.facts["protocol"]) if answers else {}
    if generator.choice:
        protocol["choice_mapping"] = generator.choice
    if task == EXPLAIN:
        protocol["explained_answer"] = "gold" if is_gold else "own"
    return [decoding_facts(protocol, warnings, row_count) for warnings in totals]
