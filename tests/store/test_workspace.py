"""Stages' keys, and how a workspace stores their results."""

import json

import numpy as np
import pytest

from vqalab import InputError
from vqalab.store import arrays
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Stage
from vqalab.store.workspace import Workspace


def count_to(run, stop, fail=False):
    run.output.save_array("numbers", np.arange(stop))
    if fail:
        raise OSError(28, "No space left on device")
    return {"stop": stop}


def test_a_key_follows_settings_seed_and_version_but_not_their_order():
    base = Stage("count", count_to, {"stop": 3, "fail": False})
    assert base.key == Stage("count", count_to, {"fail": False, "stop": 3}).key
    others = [
        Stage("count", count_to, {"stop": 4, "fail": False}),
        Stage("count", count_to, base.arguments, seed=0),
        Stage("count", count_to, base.arguments, version=2),
        Stage("count", count_to, base.arguments, budget=1),
    ]
    assert len({base.key, *(stage.key for stage in others)}) == 5


@pytest.mark.parametrize("function", [lambda run: None, "mine:train"])
def test_code_that_a_key_could_not_follow_is_refused(function):
    with pytest.raises(InputError, match=r"top level|function itself"):
        assert Stage("count", function, {}).key


def test_a_full_disk_leaves_no_half_result(tmp_path):
    context = PlanContext(Workspace.open(tmp_path))
    with pytest.raises(OSError, match="No space"):
        context.compute(Stage("count", count_to, {"stop": 3, "fail": True}))
    assert [file.name for file in tmp_path.rglob("*") if file.is_file()] == ["workspace.json"]


def test_a_truncated_artefact_is_computed_again(tmp_path):
    stage, workspace = Stage("count", count_to, {"stop": 100}), Workspace.open(tmp_path)
    artefact = PlanContext(workspace).compute(stage)
    (artefact / "numbers.npy").write_bytes(b"half")
    again = PlanContext(workspace)
    assert again.compute(stage).array("numbers").sum() == 4950
    assert again.state.counts() == {"computed": 1, "cached": 0, "failed": 0}


def test_a_manifest_says_how_its_artefact_was_made(tmp_path):
    stage = Stage("count", count_to, {"stop": 2}, seed=5)
    manifest = PlanContext(Workspace.open(tmp_path)).compute(stage).manifest
    assert (manifest["settings"], manifest["seed"], manifest["device"]) == ({"stop": 2}, 5, "cpu")
    assert manifest["libraries"]["numpy"] == np.__version__


def test_a_newer_workspace_is_refused(tmp_path):
    (tmp_path / "workspace.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match=r"format 99.*upgrade"):
        Workspace.open(tmp_path)


def test_rows_are_read_across_files_and_after_their_pages_are_released(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_LARGEST_KEPT_MAPPED", 50)
    monkeypatch.setattr(arrays, "_RELEASE_AFTER_BYTES", 50)
    whole = np.arange(60, dtype=np.float16).reshape(10, 3, 2)
    for name, pieces in (("a", [whole[:1], whole[1:4]]), ("b", [whole[4:]])):
        writer = arrays.ArrayWriter(tmp_path / f"{name}.npy", sum(map(len, pieces)))
        for piece in pieces:
            writer.append(piece)
    mapped = arrays.MappedRows([tmp_path / "a.npy", tmp_path / "b.npy"])
    for rows in np.random.default_rng(0).integers(10, size=(5, 7)):
        np.testing.assert_array_equal(mapped[rows], whole[rows])


def test_a_workspace_that_cannot_be_read_is_not_taken_for_an_absent_one(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match="cannot be a workspace"):
        Workspace.open(tmp_path / "loop", create=False)
    with pytest.raises(InputError, match="no such workspace"):
        Workspace.open(tmp_path / "absent", create=False)
