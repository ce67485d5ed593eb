"""The untimed preparation that both sides start from: features, tokens, labels and clusters."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vqalab.api.studies import load_plan
from vqalab.data.answer_vocabulary import answer_numbers
from vqalab.data.parts import Part
from vqalab.data.tokens import Sequences, Tokens, tokens_stage
from vqalab.data.word_vectors import vectors_stage
from vqalab.models.classifier.grammar import asked_about
from vqalab.models.gvqa.concepts import mined_negatives, mined_positives
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Stage, with_dependencies


def prepare(study: Path, overrides: Sequence[str], folder: Path) -> list[dict[str, Any]]:
    """Compute all that precedes training, save it as the baseline's arrays, and list the cells."""
    plan = load_plan(study, overrides, folder / "workspace")
    context, cells = plan.context, [slot.cell for slot in plan.entries]
    for stage in list(context.state.requested.values()):
        if all(upstream.kind != "training" for upstream in with_dependencies([stage]).values()):
            context.compute(stage)

    first = cells[0]
    vcc, split = first.trained["vcc"].arguments, first.data.split
    train, (val,), test = split.train, split.validation, split.test
    for part in (train, val, test):
        np.savez(folder / f"{part.name}.npz", **_arrays(part, train, vcc, context))
    for cell in cells:
        if "vcc" in cell.model.trained:
            clusters = context.cache.artefact(cell.model.trained["vcc"].arguments["clusters"])
            names = ("of-answer", "of-concept", "pool-of-concept")
            np.savez(
                folder / f"clusters-{cell.model.seed}.npz", **{n: clusters.array(n) for n in names}
            )
    return [
        {"variant": c.model.row.variant, "seed": c.model.seed, **c.model.recipe.as_json()}
        for c in cells
    ]


def _arrays(part: Part, train: Part, vcc: Any, context: PlanContext) -> dict[str, np.ndarray]:
    rows = part.select("image", "question", "answer")
    table = rows.read().to_pydict()
    every = np.arange(len(table["image"]))
    tokens = Tokens.load(context.cache.artefact(tokens_stage(part)))
    source = vcc["train"]["vectors"].arguments["source"]
    upstream: dict[str, Stage] = vcc["clusters"].arguments
    concepts = context.cache.artefact(upstream["concepts"]).json("concepts")
    answers = context.cache.artefact(upstream["answers"]).json("answers")
    train_words = context.cache.artefact(tokens_stage(train)).json("words")
    features = vcc["train"]["features"].open(context.workspace)
    images, image_of = np.unique(table["image"], return_inverse=True)

    labels = np.zeros((len(every), len(concepts)), np.float32)
    for row, positives in enumerate(mined_positives(rows, concepts)):
        labels[row, positives] = 1
    denied = np.zeros_like(labels)
    for row, negatives in enumerate(mined_negatives(rows, concepts)):
        denied[row, negatives] = 1
    vectors = context.cache.artefact(vectors_stage(source, tokens_stage(part))).array("vectors")
    asked = Sequences.of(
        [numbers[position] for position in asked_about([tokens.words[n] for n in numbers])]
        for numbers in (tokens.full[row] for row in every)
    )
    arrays = {
        "features": features.grids[features.rows_of(images)],
        "image": image_of,
        "vectors": vectors,
        "in_train": np.array(
            [train_words.index(w) if w in train_words else 0 for w in tokens.words]
        ),
        "asked": np.stack([vectors[asked[row]].mean(0) for row in every]),
        "labels": labels,
        "denied": denied,
        "answer": answer_numbers(table["answer"], answers),
    }
    for form in ("full", "main"):
        arrays[form], arrays[f"{form}_length"] = getattr(tokens, form).padded(every)
    return arrays
