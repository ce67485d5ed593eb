"""Guards the stages' version numbers: a stage whose output changes must change its key.

After raising a version, rewrite the record with `UPDATE_GOLDEN=1 pytest tests/store`.
"""

import json
import os
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

from tests.lab import SAN
from tests.models.test_baselines import MODELS, variants
from vqalab.metrics.scoring import Scoring
from vqalab.metrics.settings import ScoreSettings
from vqalab.store.stage import Stage, ancestry

GOLDEN = Path(__file__).with_name("golden.json")


def fingerprint(artefact, exact):
    """Sizes of real numbers, which any CPU reproduces nearly; with `exact`, hashes of the rest."""
    reals, others = [], []
    for file in sorted(artefact.folder.glob("*.*")):
        if file.suffix == ".parquet":
            table = pq.read_table(file)
            # Image hashes follow the PNG encoder's version.
            for column in table.drop_columns({"image"} & set(table.column_names)).columns:
                is_real = pa.types.is_floating(column.type)
                reals += [column.drop_null().to_numpy()] if is_real else []
                others += [] if is_real else column.to_pylist()
        elif file.suffix == ".npy":
            array = np.load(file)
            reals += [array[np.isfinite(array)]] if array.dtype.kind == "f" else []
            others += [] if array.dtype.kind == "f" else array.tolist()
        elif file.suffix == ".safetensors":
            reals.append(np.concatenate([weight.ravel() for weight in load_file(file).values()]))
        elif file.name not in ("manifest.json", "images.json"):
            others.append(file.read_text())
    sizes = [float(np.abs(values).mean(dtype=np.float64)) for values in reals if values.size]
    sizes += [epoch["loss"] for epoch in artefact.facts.get("curve", ())]
    return {"sizes": sizes, "hash": zlib.crc32(repr(others).encode()) if exact else None}


def answer_in_turn(run, rows):
    ids = rows.read()["id"]
    answers = [("yes", "Red.", "two", "star", "no")[n % 5] for n in range(len(ids))]
    run.output.save_table("predictions", pa.table({"id": ids, "answer": answers}))


def test_no_stage_changes_its_output_without_its_version(lab):
    lab.add(
        f"""variants:
  gvqa: {{}}
  joint: {{model.vcc_loss: false, model.concept_extractor: lstm, model.cluster_predictor: lstm}}
  san: {{model: {SAN}, data: {{format: shapes, scenes: 100, resplit: changing-priors}}}}
  umae:
    model: {{family: umae, backbone: ./blip, finetune: lora}}
    data: {{a: {{format: shapes, scenes: 20, upsample: 2}}}}
    train: {{epochs: 1, lr: 1e-2, precision: float32}}
    score: {{metrics: []}}
{variants(*MODELS).replace("san:", "san-lmh:").partition(chr(10))[2]}
ensembles: {{fitted: {{members: [nmn, updn], combine: fitted}}}}"""
    )
    plan = lab.compute()
    # Fixed answers, so that the score stage is held exactly as well.
    test = plan.slots[0].cell.data.split.test
    fixed = Stage("fixed", answer_in_turn, {"rows": test.select("id")})
    scoring = Scoring("table", ScoreSettings(), None, plan.ledger.sources.model, explains=False)
    plan.ledger.compute_here(scoring.score_stage(fixed, test))
    now = {}
    for stage in plan.ledger.asked.values():
        history = ancestry([stage]).values()
        exact = all(upstream.kind != "training" for upstream in history)
        versions = sorted({f"{upstream.title} {upstream.version}" for upstream in history})
        record = {"versions": zlib.crc32(repr(versions).encode())}
        now.setdefault(stage.title, []).append(
            record | fingerprint(plan.ledger.artefact(stage), exact)
        )

    if os.environ.get("UPDATE_GOLDEN"):
        lines = (f"{json.dumps(title)}: {json.dumps(records)}" for title, records in now.items())
        GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    golden = json.loads(GOLDEN.read_text())
    assert now.keys() == golden.keys()
    for title, records in now.items():
        for record, expected in zip(records, golden[title], strict=True):
            assert record["versions"] == expected["versions"], "a version rose: update golden.json"
            advice = f"stage {title} gives other results: raise its version"
            assert record["hash"] == expected["hash"], advice
            tolerance = 2e-3
            if title in ("score", "q-a") and record["hash"] is None:
                tolerance = 0.1  # a trained model's near tie may fall either way
            assert record["sizes"] == pytest.approx(expected["sizes"], rel=tolerance), advice
