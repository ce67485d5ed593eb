"""The commands of docs/walkthrough.md, on a small part of SLAKE."""

import json

import pytest

from tests.manual import follow, invoke


def copy_some(slake, folder):
    folder.mkdir(parents=True)
    (folder / "imgs").symlink_to(slake / "imgs")
    for name, count in (("train", 150), ("validate", 60), ("test", 60)):
        records = json.loads((slake / f"{name}.json").read_text("utf-8"))
        english = [record for record in records if record["q_lang"] == "en"]
        (folder / f"{name}.json").write_text(json.dumps(english[:count]))


@pytest.mark.usefixtures("ray_running")
def test_every_step_of_the_walkthrough_works(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copy_some(real_data / "complete" / "slake", tmp_path / "data" / "slake")
    outputs = {}

    def run_command(_, command, first, *rest):
        outputs[command, first] = json.loads(invoke(command, first, *rest, "--json"))

    notebook = follow("walkthrough.md", run_command)

    study = outputs["run", "question.yaml"]
    assert len(study["comparisons"]) == 3 and len(study["effects"]) == 3
    tested = [r for r in outputs["run", "comparison.yaml"]["results"] if r["split"] == "test"]
    accuracy = {record["variant"]: record["metrics"]["accuracy"] for record in tested}
    scored = outputs["score", "answers.jsonl"]["metrics"]["accuracy"]
    assert accuracy["theirs"] == accuracy["shipped"] == scored
    assert notebook["results"].stages["computed"] == 0 and len(notebook["wrong"]) > 0
    assert outputs["report", "received/study.yaml"]["comparisons"] == study["comparisons"]
