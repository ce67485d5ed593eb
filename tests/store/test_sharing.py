"""Several runs and `gc` share one workspace, without losing or mixing up results."""

import os
import subprocess
import sys
import time
from dataclasses import replace

import pytest

import vqalab
from benchmarks.stages import run_stages
from tests.lab import PAIR, SAN, accuracies, computed, finished_at, trained
from vqalab import InputError
from vqalab.api import studies
from vqalab.store import leases
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Stage
from vqalab.store.workspace import Workspace
from vqalab.study.retention import Retention


@pytest.fixture
def san(lab):
    lab.add(f"variants: {{san: {{model: {SAN}}}}}")
    return lab


def draw(run):
    """Save a value that is never the same twice, like weights trained on a GPU."""
    run.output.save_json("value", os.urandom(8).hex())


def repeat(run, source):
    run.output.save_json("value", source.json("value"))


def test_what_came_from_lost_weights_is_computed_again_if_the_new_ones_differ(tmp_path):
    model = Stage("model", draw, {}, kind="training")
    score = Stage("score", repeat, {"source": Stage("predict", repeat, {"source": model})})
    workspace = Workspace.open(tmp_path)
    before = PlanContext(workspace).compute(score).json("value")
    model.open(workspace).remove()
    assert PlanContext(workspace).compute(score).json("value") == before
    context = PlanContext(workspace)
    run_stages(context.state, [model, score])
    weights = context.cache.artefact(model).json("value")
    assert context.cache.artefact(score).json("value") == weights != before


@pytest.mark.parametrize("file", ["san/*/weights.safetensors", "predict/*/predictions.parquet"])
def test_a_truncated_file_of_a_finished_study_is_all_that_a_rerun_computes(san, file):
    expected = accuracies(san.results())
    next(san.workspace.glob(f"stages/{file}")).write_bytes(b"half")
    assert computed(san.compute()) == {file.partition("/")[0]: 1}
    assert accuracies(san.results()) == expected


def test_export_mends_a_light_stage_that_it_needs(san):
    san.compute()
    next(san.workspace.glob("stages/answers/*/answers.json")).write_bytes(b"[")
    bundle = vqalab.export(san.study, "san", san.folder / "bundle", workspace=san.workspace)
    assert vqalab.load(bundle).ask(san.folder / "data/images/0000000.png", "Is it red?")["answer"]


def test_a_claim_holds_while_its_run_lives_and_no_longer(tmp_path):
    workspace = Workspace.open(tmp_path)

    def is_free():
        with leases.claiming(ours, ["stage"]) as is_ours:
            return is_ours

    with leases.hold_lease(workspace, "run") as ours:
        with leases.hold_lease(workspace, "run") as rival, leases.claiming(rival, ["stage"]):
            assert not is_free()
        assert is_free()
        ended = subprocess.Popen([sys.executable, "-c", ""])
        ended.wait()
        here, elsewhere = ours.owner.split("-")[1], "0" * 12
        for machine, silence, expected in (
            (here, 0, True),
            (elsewhere, 0, False),
            (elsewhere, 99, True),
        ):
            killed = replace(workspace, owner=f"run-{machine}-{ended.pid}-0")
            leases.lease_file(killed).touch()
            os.utime(leases.lease_file(killed).local, (time.time() - silence,) * 2)
            with leases.claiming(killed, ["stage"]):
                assert is_free() == expected


def test_gc_keeps_every_way_of_calling_a_study_and_frees_what_an_edit_left(san):
    san.keep("seeds=[0, 1]")
    san.keep()
    assert not studies.gc(san.workspace).items
    san.add("train.lr: 0.02")
    san.keep()
    assert not studies.gc(san.workspace).items  # The first call still needs seed 0 at the old rate.
    san.keep("seeds=[0, 1]")
    before, shown = finished_at(san), studies.gc(san.workspace).as_json()
    assert {kind: total["count"] for kind, total in shown["spare"].items()} == {
        "stage san": 2, "stage predict": 4, "stage score": 4,
    }  # fmt: skip
    assert finished_at(san) == before
    assert studies.gc(san.workspace, delete=True).as_json() == shown
    assert len(finished_at(san)) == len(before) - 10
    assert san.keep("seeds=[0, 1]").stages["computed"] == 0
    assert vqalab.export(san.study, "san", san.folder / "bundle", workspace=san.workspace).exists()


def test_gc_keeps_the_models_of_two_studies_whose_files_have_one_name(san):
    san.keep()
    (other := san.folder / "other" / "study.yaml").parent.mkdir()
    other.write_text("extends: ../study.yaml\nname: tiny\ntrain.lr: 0.02")
    with studies.leased_workspace(san.workspace) as workspace:
        plan = studies.finished_plan(other, (), workspace)
        run_stages(plan.state, plan.entries[0].cell.goals)
        plan.advance()
        Retention(plan).conclude()
    assert not studies.gc(san.workspace).items


def test_gc_spares_a_running_job_and_clears_up_after_a_killed_one(san):
    (dead := san.workspace / "scratch" / "run-000000000000-1-0" / "draft").mkdir(parents=True)
    (dead / "weights").write_text("half")
    san.compute()
    with studies.leased_workspace(san.workspace) as running, running.temporary_output() as output:
        output.save_json("early", 1)
        assert [item.kind for item in studies.gc(san.workspace).items] == ["left by killed runs"]
        Retention(studies.finished_plan(san.study, ["seeds=[0, 1]"], running)).record()
        studies.gc(san.workspace, delete=True)
        assert (output / "early.json").exists() and not dead.exists()
    assert not computed(san.compute())


def test_gc_keeps_results_that_no_record_covers_and_files_that_are_not_ours(san):
    san.compute("seeds=[0, 1]")
    (san.workspace / "studies" / "tiny").mkdir(parents=True)
    (san.workspace / "studies" / "tiny" / "precision.json").write_text('"float32"')
    for name in ("runs/mine/events", "checkpoints/mine.pt", "scratch/notes.txt", "stages/mine.txt"):
        (san.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (san.workspace / name).write_text("mine")
    assert not studies.gc(san.workspace).items
    Retention(san.plan()).conclude()
    garbage = studies.gc(san.workspace)
    assert not garbage.items and "Study tiny has results that no record covers" in garbage.notes[0]
    (san.workspace / "studies" / "tiny" / "needs" / "unknown").unlink()
    assert {item.kind for item in studies.gc(san.workspace).items} == {
        "stage san", "stage predict", "stage score",
    }  # fmt: skip


def test_what_gc_keeps_does_not_rest_on_file_times(san):
    san.compute("seeds=[0, 1]")
    (san.workspace / "studies" / "tiny").mkdir(parents=True)
    (san.workspace / "studies" / "tiny" / "precision.json").write_text('"float32"')
    Retention(san.plan()).conclude()
    for file in san.workspace.glob("stages/**/*"):  # A copy may leave them with such times.
        os.utime(file, (time.time() + 60,) * 2)
    assert not studies.gc(san.workspace).items


def test_gc_keeps_what_a_running_command_made_after_its_last_record(san):
    with studies.leased_workspace(san.workspace) as running:
        Retention(studies.finished_plan(san.study, (), running)).record()
        artefact = PlanContext(running).compute(Stage("drawn", draw, {}))
        for file in artefact.folder.iterdir():
            os.utime(file, (0, 0))
        assert not studies.gc(san.workspace).items
    assert [item.kind for item in studies.gc(san.workspace).items] == ["stage drawn"]


def test_gc_does_not_follow_a_link_out_of_the_workspace(tmp_path):
    workspace = Workspace.open(tmp_path / "workspace")
    artefact = PlanContext(workspace).compute(Stage("drawn", draw, {}))
    folder = artefact.folder.parent
    folder.symlink_to(elsewhere := folder.rename(tmp_path / "elsewhere"))
    studies.gc(tmp_path / "workspace", delete=True)
    assert list(elsewhere.glob("*/value.json"))


def test_a_search_can_be_killed_and_extended_and_its_disk_stays_bounded(san):
    """Killed at trial 7 of 20, a rerun ends at exactly 20, and 50 trials keep few models."""
    space = "{train.lr: {loguniform: [1e-4, 1e-1]}}"
    san.add(f"search: {{space: {space}, trials: 20, round_size: 7, rungs: 2, halving_factor: 4}}")
    stored_counts = []

    def count(plan):
        stored_counts.append(
            len([*san.workspace.glob("stages/san/*"), *san.workspace.glob("checkpoints/*")])
        )

    def die_after_one_round(plan):
        if plan.searches[0].trials:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        san.keep(after_step=die_after_one_round)
    assert len(san.plan().searches[0].trials) == 7
    scores = {name: time for name, time in finished_at(san).items() if "/score/" in name}
    assert len(san.keep(after_step=count).searches[0]["trials"]) == 20
    assert scores.items() <= finished_at(san).items()
    assert computed(san.compute("seeds=[0, 1]"))["san"] == 1
    added = san.compute("search.trials=21")
    new_rate = added.searches[0].trials[-1].values["train.lr"]
    trainings = [added.state.requested[key] for key in added.state.computed]
    assert {s.arguments["settings"].lr for s in trainings if s.kind == "training"} == {new_rate}

    results = san.keep("search.trials=50", after_step=count)
    assert len(results.searches[0]["trials"]) == 50
    # What stays is the best settings' files, one round's, and those of the shorter search.
    assert max(stored_counts) <= 3 * 7 + 2 * 7 + 9
    studies.gc(san.workspace, delete=True)
    assert san.keep("search.trials=50").stages["computed"] == 0
    where = {"set": ["search.trials=50"], "workspace": san.workspace}
    assert vqalab.export(san.study, "best", san.folder / "bundle", **where).exists()


def test_report_and_export_need_no_data(ray_running, lab):
    lab.add(PAIR)
    expected = lab.run()
    lab.folder.joinpath("data").rename(lab.folder / "elsewhere")
    assert vqalab.export(lab.study, "both", lab.folder / "bundle", workspace=lab.workspace).exists()
    (lab.folder / "vectors.txt").unlink()
    lab.folder.joinpath("backbone").rename(lab.folder / "gone")
    assert studies.report(lab.study, workspace=lab.workspace).tables == expected.tables
    with pytest.raises(InputError, match="not on this machine"):
        vqalab.export(lab.study, "san", lab.folder / "other", workspace=lab.workspace)
    with pytest.raises(InputError, match="does not exist"):
        lab.run()


def test_weights_are_known_by_their_content(san):
    first, second = (trained(lab.compute(), "san") for lab in (san, san.twin()))
    assert first.weights_digest == second.weights_digest
    assert first.weights_digest != trained(san.compute("seeds=[1]"), "san").weights_digest
