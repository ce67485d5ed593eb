"""A record of what each stage writes, by a name that stands for its key on any machine."""

import ast
import json
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

import vqalab
from vqalab.data.image_refs import PartImages
from vqalab.data.parts import Rows
from vqalab.data.shards import Shards
from vqalab.store.keys import Keyed, json_for_key
from vqalab.store.stage import Stage, with_dependencies

# Image hashes follow the PNG encoder's version, and paths the test's folder.
_UNPORTABLE = {"image", "images", "content", "bertscore_model", "choice_mapping"}
# The record stays valid when a class is renamed.
_RECORDED_AS = {PartImages: "Pictures"}
_TOLERANCE = 2e-3
_TOLERANCE_OF_ANSWERS = 7  # These are points: a trained model's near tie may fall either way.


def name_of(stage):
    """Return a name that changes with the stage's key, but not with the test files' bytes."""

    def portable(value):
        if isinstance(value, Stage):
            return name_of(value)
        if isinstance(value, Rows):
            return Rows(value.split, value.part, (*sorted({*value.columns} - _UNPORTABLE),)).key
        if isinstance(value, Shards):
            return sorted(map(name_of, value.shards))
        if isinstance(value, Keyed):
            return _RECORDED_AS.get(type(value), type(value).__name__)
        return json_for_key(value)

    if "golden_name" not in vars(stage):
        keyed = [stage.version, stage.seed, stage.budget, stage.keyed_call]
        text = json.dumps(keyed, sort_keys=True, default=portable)
        vars(stage)["golden_name"] = f"{stage.title} {zlib.crc32(text.encode()):08x}"
    return stage.golden_name


def of(stage, artefact):
    """Return the sizes of real numbers, which any CPU nearly reproduces, and a hash of the rest."""
    reals, others = [], []

    def add(value):
        if isinstance(value, dict):
            for key in sorted(value.keys() - _UNPORTABLE):
                others.append(key)
                add(value[key])
        elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
            reals.append(value[np.isfinite(value)])
        else:
            others.append(value.tolist() if isinstance(value, np.ndarray) else value)

    for file in sorted(artefact.folder.glob("*.*")):
        if file.suffix == ".parquet":
            table = pq.read_table(file)
            add({name: _values(table[name]) for name in table.column_names})
        elif file.suffix == ".npy":
            add(np.load(file))
        elif file.suffix == ".safetensors":
            add(np.concatenate([weight.ravel() for weight in load_file(file).values()]))
        elif file.suffix != ".zip" and file.name not in ("manifest.json", "images.json"):
            add(file.read_text())
    facts = artefact.facts
    sizes = [float(np.abs(values).mean(dtype=np.float64)) for values in reals if values.size]
    sizes += [epoch["loss"] for epoch in facts.get("curve", ())]
    sizes += [facts["metrics"][name] for name in sorted(facts.get("metrics", ()))]
    if "metrics" not in facts:  # A score's other facts repeat its table.
        add(facts)
    is_exact = all(upstream.kind != "training" for upstream in with_dependencies([stage]).values())
    return {
        "sizes": [float(f"{size:.6g}") for size in sizes],
        "hash": zlib.crc32(repr(_rounded(others)).encode()) if is_exact else None,
    }


def _values(column):
    values = column.combine_chunks()
    items = values.flatten() if hasattr(values.type, "value_type") else values
    return items.drop_null().to_numpy() if pa.types.is_floating(items.type) else values.to_pylist()


def _rounded(value):
    if isinstance(value, dict):
        return {key: _rounded(value[key]) for key in sorted(value.keys() - _UNPORTABLE)}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return round(value, 2) if isinstance(value, float) else value


def changed_outputs(now, recorded):
    """Return the stages that are recorded under the same name with another output."""

    def agree(name):
        new, old = now[name], recorded[name]
        decides = name.startswith(("score", "q-a", "qa-e", "oracle", "parts", "same-subset"))
        margin = _TOLERANCE_OF_ANSWERS if decides and new["hash"] is None else 1e-6
        sizes = pytest.approx(old["sizes"], rel=_TOLERANCE, abs=margin)
        return new["hash"] == old["hash"] and new["sizes"] == sizes

    return sorted(name for name in now.keys() & recorded.keys() if not agree(name))


def compare(now, file, *, update):
    """Assert that `now` matches the record. `update` records new names, never changed outputs."""
    recorded = json.loads(file.read_text()) if file.exists() else {}
    changed = changed_outputs(now, recorded)
    assert not changed, (
        f"{changed} give other results under the same key. Raise the version of the first "
        "stage that changed; for the training loop, that is LOOP_VERSION."
    )
    if update:
        lines = (f"{json.dumps(n)}: {json.dumps(recorded.get(n, now[n]))}" for n in sorted(now))
        file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    else:
        assert now.keys() == recorded.keys(), (
            "Keys have changed, so users' results would be computed again. If that is meant, "
            "run this test with UPDATE_GOLDEN=1."
        )


def function_of(stage):
    function = stage.function
    return function if isinstance(function, str) else f"{function.__module__}:{function.__name__}"


def stage_functions():
    """Yield every public function of vqalab whose first argument is a stage's `run` or `runs`."""
    package = Path(vqalab.__file__).parent
    for file in package.rglob("*.py"):
        module = ".".join(file.relative_to(package.parent).with_suffix("").parts)
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.FunctionDef) and node.args.args and node.name[0] != "_":
                annotation = ast.unparse(node.args.args[0].annotation)
                if annotation in ("StageRun", "Sequence[StageRun]"):
                    yield f"{module}:{node.name}"
