"""Tests a study that is given as a dictionary, and the predictions that Python users get."""

import copy
import importlib
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pytest

import vqalab
from benchmarks.stages import run_stages
from vqalab import InputError
from vqalab.api.studies import load_plan, load_study
from vqalab.cluster.jobs.job_package import read_job_package, write_job_package

PRIOR = {"data": {"format": "table", "path": "data/questions.jsonl"}, "model": {"family": "prior"}}


@pytest.fixture
def lab(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    lab.study.write_text("data: {format: table, path: data/questions.jsonl}\nmodel.family: prior\n")
    return lab


def run(study):
    """Compute the stages in this process, so that `vqalab.run` need not start Ray."""
    plan = load_plan(study, (), "workspace")
    run_stages(plan.state, [goal for work in plan.runnable() for goal in work.goals])
    return vqalab.run(study, progress=False)


def test_a_dictionary_shares_its_files_stages_and_can_be_exported(lab):
    expected = lab.results("seeds=[0, 1]")
    study = PRIOR | {"seeds": np.arange(2), "data.path": Path("data/questions.jsonl")}
    before = copy.deepcopy(PRIOR)
    assert not sum(stage["missing"] for stage in vqalab.plan(study)["stages"])
    assert vqalab.run(study, progress=False).table == expected.table
    assert vqalab.load(vqalab.export(study, "best", "bundle")).name == "prior"
    assert before == PRIOR
    child = {"extends": "study.yaml", "seeds": range(2)}
    assert vqalab.run(child, progress=False).table == expected.table


def test_only_a_named_dictionary_replaces_its_earlier_report(lab):
    first, second = (run(PRIOR | {"seeds": [seed]}).report for seed in (0, 1))
    assert first != second and first == run(PRIOR | {"seeds": [0]}).report
    named = {run(PRIOR | {"name": "mine", "seeds": [seed]}).report for seed in (0, 1)}
    assert named == {lab.workspace / "studies" / "mine" / "report.html"}


def test_a_dictionary_with_a_class_travels_in_a_job(lab, monkeypatch):
    lab.write_manuals_film()
    monkeypatch.syspath_prepend(lab.folder)
    study = load_study(PRIOR | {"model": {"family": importlib.import_module("film").Film}}, ())
    write_job_package(study, "workspace", lab.folder / "job")
    (lab.folder / "film.py").unlink()
    carried, _ = read_job_package(lab.folder / "job")
    assert (carried.name, carried.rows[0].recipe.family) == (study.name, "film:Film")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sedes": [0]}, "the study: sedes: unknown key; did you mean 'seeds'"),
        ({"train": {"lr": 0.1}}, "the study: train.lr: has no effect"),
        ({"seeds": {0, 1}}, "the study: seeds: expected text, .* not a set"),
        ({"seeds": range(10**9)}, "more than 20 levels or 100,000 values"),
        ({"model": {"family": type("Mine", (), {"__module__": "__main__"})}}, "%%writefile"),
    ],
)
def test_a_wrong_dictionary_is_refused_by_its_key(lab, changes, message):
    with pytest.raises(InputError, match=message):
        vqalab.plan(PRIOR | changes)


def test_predictions_come_with_their_questions_slices_and_credit(lab):
    rows = [row | {"Room": f"room {n % 3}", "credit": "x"} for n, row in enumerate(lab.rows())]
    lab.save_rows(rows)
    results = lab.results("data.slices=[Room, credit]")
    for record in results.records:
        table = results.predictions("prior", record["split"])
        accuracy = 100 * pc.mean(table["credit"]).as_py()
        assert accuracy == pytest.approx(record["metrics"]["accuracy"], abs=0.005)
        expected = {row["id"]: row for row in rows if row["split"] == record["split"]}
        assert len(table) == len(expected)
        for got in table.to_pylist():
            row = expected[got["id"]]
            assert (got["question"], got["references"]) == (row["question"], [row["answer"]])
            assert (got["room"], got["slice_credit"]) == (row["Room"], "x")
            assert got["image"] == str(lab.folder / "data" / row["image"])
            assert got["credit"] == (got["answer"] == row["answer"])
