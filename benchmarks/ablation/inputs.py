"""The untimed preparation that both sides start from: features, tokens, labels and clusters."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vqalab.api.studies import load_plan
from vqalab.data.answer_vocabulary import answer_numbers
from vqalab.data.parts import Part
from vqalab.data.tokens import Tokens, tokens_stage
from vqalab.data.word_vectors import vectors_stage
from vqalab.models.classifier.grammar import absent_concepts, extract_words, visible_concepts
from vqalab.models.gvqa.concepts import concept_ids
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Stage, with_dependencies


def prepare(study: Path, overrides: Sequence[str], folder: Path) -> list[dict[str, Any]]:
    """Compute all that precedes training, save it as the baseline's arrays, and list the cells."""
    plan = load_plan(study, overrides, folder / "workspace")
    context, models = plan.context, [entry.cell.model for entry in plan.entries]
    for stage in list(context.state.requested.values()):
        if all(upstream.kind != "training" for upstream in with_dependencies([stage]).values()):
            context.compute(stage)

    vcc, split = models[0].trained["vcc"].arguments, models[0].data.split
    train, (val,), test = split.train, split.validation, split.test
    for part in (train, val, test):
        np.savez(folder / f"{part.name}.npz", **_arrays(part, train, vcc, context))
    for model in models:
        if "vcc" in model.trained:
            clusters = context.cache.artefact(model.trained["vcc"].arguments["clusters"])
            names = ("of-answer", "of-concept", "pool-of-concept")
            arrays = {name: clusters.array(name) for name in names}
            np.savez(folder / f"clusters-{model.seed}.npz", **arrays)
    return [{"variant": m.row.variant, "seed": m.seed, **m.recipe.as_json()} for m in models]


def _arrays(part: Part, train: Part, vcc: Any, context: PlanContext) -> dict[str, np.ndarray]:
    """Return all that the baseline reads of one part. `vcc` holds the arguments of a VCC stage."""
    rows = part.select("image", "question", "answer")
    table = rows.read().to_pydict()
    all_rows = np.arange(len(table["image"]))
    tokens = Tokens.load(context.cache.artefact(tokens_stage(part)))
    source = vcc["train"]["vectors"].arguments["source"]
    upstream: dict[str, Stage] = vcc["clusters"].arguments
    concepts = context.cache.artefact(upstream["concepts"]).json("concepts")
    answers = context.cache.artefact(upstream["answers"]).json("answers")
    train_words = context.cache.artefact(tokens_stage(train)).json("words")
    features = vcc["train"]["features"].open(context.workspace)
    images, image_of = np.unique(table["image"], return_inverse=True)

    def multi_hot(rule: Any) -> np.ndarray:
        marks = np.zeros((len(all_rows), len(concepts)), np.float32)
        found = concept_ids(rows, concepts, rule)
        for row in all_rows:
            marks[row, found[row]] = 1
        return marks

    vectors = context.cache.artefact(vectors_stage(source, tokens_stage(part))).array("vectors")
    asked = extract_words(tokens)
    in_train = [train_words.index(word) if word in train_words else 0 for word in tokens.words]
    arrays = {
        "features": features.grids[features.rows_of(images)],
        "image": image_of,
        "vectors": vectors,
        "in_train": np.array(in_train),
        "asked": np.stack([vectors[asked[row]].mean(0) for row in all_rows]),
        "labels": multi_hot(visible_concepts),
        "denied": multi_hot(absent_concepts),
        "answer": answer_numbers(table["answer"], answers),
    }
    for form in ("full", "main"):
        arrays[form], arrays[f"{form}_length"] = getattr(tokens, form).padded(all_rows)
    return arrays
