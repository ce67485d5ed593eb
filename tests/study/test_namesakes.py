"""Studies that share a workspace and a name never show or replace each other's results."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import vqalab
from tests.conftest import unavailable
from tests.lab import SAN, Lab, accuracies
from vqalab import InputError
from vqalab.api import studies

PRIOR = "data: {format: table, path: data/questions.jsonl}\nmodel: {family: prior}\n"


@pytest.fixture(autouse=True)
def without_the_page(monkeypatch):
    monkeypatch.setattr(studies, "with_page", lambda results, _: results)


@pytest.fixture
def projects(lab):
    """Return two projects that have the same study file and workspace, but different answers."""
    made = []
    for name, answer in (("first", None), ("second", "yes")):
        shutil.copytree(lab.folder / "data", lab.folder / name / "data")
        made.append(project := Lab(lab.folder / name, "../workspace"))
        project.study.write_text(PRIOR)
        project.save_rows([row | {"answer": answer or row["answer"]} for row in project.rows()])
    return made


def report(lab, *overrides):
    return studies.report(lab.study, set=overrides, workspace=lab.workspace)


def test_a_study_finds_its_own_numbers_and_model_without_its_data(projects, scene):
    first, second = projects
    expected = accuracies(first.keep())
    assert expected != accuracies(second.keep())
    shutil.rmtree(first.folder / "data")
    assert accuracies(report(first)) == expected
    bundle = vqalab.export(first.study, "prior", first.folder / "b", workspace=first.workspace)
    assert vqalab.load(bundle).ask(scene, "How many stars?")["answer"] != "yes"


def test_a_study_that_never_ran_gets_nothing_from_its_namesake(projects):
    first, second = projects
    second.keep()
    shutil.rmtree(first.folder / "data")
    with pytest.raises(InputError, match="does not exist"):
        report(first)


def test_a_study_that_came_from_another_machine_finds_its_results(projects):
    first, _ = projects
    expected = accuracies(first.keep())
    shutil.rmtree(first.folder / "data")
    moved = Lab(first.folder.rename(first.folder.with_name("moved")), first.workspace_name)
    assert accuracies(report(moved)) == accuracies(report(moved)) == expected


def test_a_project_copied_with_its_workspace_keeps_its_reports_folder(lab):
    lab.study.write_text(PRIOR)
    expected = accuracies(lab.keep())
    copy = Lab(shutil.copytree(lab.folder, lab.folder / "copy", ignore=lambda *_: ["data", "copy"]))
    assert accuracies(results := report(copy)) == expected
    assert results.report.parent == copy.workspace / "studies" / "study"


@pytest.mark.parametrize("absent", ["data/images", "elsewhere"])
def test_an_edited_table_is_read_even_without_its_images(lab, absent):
    lab.study.write_text(PRIOR)
    if absent == "elsewhere":
        (lab.folder / "elsewhere").mkdir()
        (lab.folder / "data/images").rename(lab.folder / "elsewhere/images")
        lab.add("data.images: elsewhere")
    expected = accuracies(lab.keep())
    shutil.rmtree(lab.folder / absent)
    assert accuracies(report(lab)) == expected
    lab.save_rows([row | {"answer": "no"} for row in lab.rows()])
    with pytest.raises(InputError, match="no run with these settings has finished"):
        report(lab)


def test_an_edited_image_is_read_even_without_its_table(lab):
    lab.study.write_text(PRIOR)
    lab.keep()
    (lab.folder / "data/questions.jsonl").unlink()
    Image.new("RGB", (9, 9)).save(lab.folder / "data/images/0000059.png")
    with pytest.raises(InputError, match="no run with these settings has finished"):
        report(lab)


def test_no_call_replaces_anothers_report_or_leaderboard_files(projects):
    first, second = projects
    for lab in projects:
        lab.save_rows([r | {"answer": ""} if r["split"] == "test" else r for r in lab.rows()])
    calls = [(first,), (first, "model.inverted=true"), (first, "seeds=[1]"), (second,)]
    written = {}
    for lab, *overrides in calls:
        results = lab.keep(*overrides)
        for file in (results.report.with_name("table.csv"), Path(results.leaderboard[0]["file"])):
            written[file] = file.read_bytes()
    assert len(written) == 2 * len(calls)
    assert {file: file.read_bytes() for file in written} == written
    studies = first.workspace.resolve() / "studies"
    assert report(first).report.parent == studies / "study"
    assert first.keep("name=trial").report.parent == studies / "trial"


def test_the_same_option_from_another_folder_is_another_call(projects, monkeypatch):
    first, _ = projects
    folders = set()
    for project in projects:
        monkeypatch.chdir(project.folder)
        option = ["data.path=data/questions.jsonl"]
        with studies.leased_workspace(first.workspace) as workspace:
            folders.add(studies.finished_plan(first.study, option, workspace).folder.report)
    assert len(folders) == 2


def test_report_and_export_work_from_a_read_only_workspace(lab):
    lab.add(f"variants: {{san: {{model: {SAN}}}}}")
    expected = lab.keep().records
    shutil.rmtree(lab.workspace / "stages" / "split")  # Planning must compute it again.
    # File modes do not stop root, so the command sees a read-only mount that is its alone.
    mount = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    confined = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, lab.workspace]
    if not shutil.which("unshare") or subprocess.run([*confined, "true"], check=False).returncode:
        unavailable("no mount namespace can be made here")

    def command(*arguments):
        whole = [*confined, sys.executable, "-m", "vqalab", *arguments]
        whole += ["--workspace", lab.workspace]
        environment = os.environ | {"VQALAB_CACHE": str(lab.folder / "cache")}
        return subprocess.check_output(whole, env=environment, cwd=lab.folder)

    reported = json.loads(command("report", lab.study, "--json"))
    assert [r["metrics"] for r in reported["results"]] == [r["metrics"] for r in expected]
    page = Path(reported["report"])
    assert page.is_relative_to(lab.folder / "cache") and "<html" in page.read_text()
    command("export", lab.study, "san", "bundle")
    assert vqalab.load(lab.folder / "bundle")
