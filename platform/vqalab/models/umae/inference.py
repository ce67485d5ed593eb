"""The stage that decodes one task on one part, with all of a sweep's settings."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from safetensors.torch import load_file

from vqalab.decoding.settings import ANSWER, EXPLAIN, JOINT, Decoding, Task
from vqalab.devices.allocator import keeping_freed_memory
from vqalab.devices.precision import autocast
from vqalab.models.family import Inputs
from vqalab.models.umae.answering import Asked, Generator
from vqalab.models.umae.design import Design
from vqalab.models.umae.network import restore
from vqalab.models.umae.prompts import explained_answer, own_answer
from vqalab.models.umae.vision_features import VisionFeatures, images_per_batch
from vqalab.store.arrays import TableWriter
from vqalab.store.artefact import Artefact
from vqalab.store.work_item import StageRun
from vqalab.training.batching import batches, by_image
from vqalab.training.loop import WEIGHTS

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
_CHOICE_COLUMNS = {"choice": _TEXT, "perplexities": _NUMBERS}
# Reading a prompt, with its image, takes about as much memory as following this many sequences.
_SEQUENCES_PER_PROMPT = 16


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
) -> list[dict[str, Any]]:
    """QA→E adds its columns to the predictions of `answers`."""
    device, decode_batch = runs[0].device, runs[0].options.decode_batch
    network = restore(design, load_file(weights / WEIGHTS) if weights else {}, device, precision)
    generator = Generator(design, network, decode_batch)
    sights = VisionFeatures(network, inputs, precision, images_per_batch(design.backbone, device))
    table = inputs["rows"].read().combine_chunks()
    earlier = answers.table("predictions").sort_by("id") if answers else table.select(["id"])
    objects = inputs.get("objects") and inputs["objects"].of(table["image"].to_pylist())
    chooses = task != EXPLAIN and "choices" in table.column_names
    chooses = chooses and pc.max(pc.list_value_length(table["choices"])).as_py() > 0
    schema = pa.schema(_COLUMNS[task] | (_CHOICE_COLUMNS if chooses else {}))

    def asked(row: int, record: dict[str, Any], given: dict[str, Any]) -> Asked:
        shown = (record["image"], record["question"])
        found = objects[row] if objects else ()
        if task != EXPLAIN:
            return Asked(*shown, record.get("choices", ()), found)
        is_gold = "answer" in record
        answer = explained_answer(record) if is_gold else own_answer(given, explains_choice)
        return Asked(*shown, (), found, answer)

    settings = [(own, run.seed) for own, run in zip(decoding, runs, strict=True)]
    size = decode_batch // max(sum(own.width for own in decoding), _SEQUENCES_PER_PROMPT)
    mishaps, done = [Counter[str]() for _ in runs], 0
    with ExitStack() as stack, torch.inference_mode(), autocast(device, precision):
        stack.enter_context(keeping_freed_memory(device))
        writers = [
            stack.enter_context(TableWriter(run.output / "predictions.parquet")) for run in runs
        ]
        in_order = batches(by_image(np.arange(table.num_rows), sights.image_of), max(size, 1))
        sights.expect(in_order)
        for rows in in_order:
            given = earlier.take(rows)
            batch = list(map(asked, rows, table.take(rows).to_pylist(), given.to_pylist()))
            replies = generator.reply(task, dataset, batch, sights.of(rows), settings)
            for writer, counts, own in zip(writers, mishaps, replies, strict=True):
                new = pa.Table.from_pylist(own.rows, schema)
                writer.append(
                    pa.table([*given.columns, *new.columns], given.column_names + schema.names)
                )
                counts.update(own.mishaps)
            done += len(rows)
            runs[0].progress.report(f"question {done:,}/{table.num_rows:,}")

    protocol = dict(answers.facts["protocol"]) if answers else {}
    if chooses:
        protocol["choice_mapping"] = "perplexity"
    if task == EXPLAIN:
        protocol["explained_answer"] = "gold" if "answer" in table.column_names else "own"
    return [
        {
            "protocol": protocol,
            "mishaps": dict(counts),
            "notes": [f"{n:,} of {table.num_rows:,} {what}" for what, n in counts.items()],
        }
        for counts in mishaps
    ]
