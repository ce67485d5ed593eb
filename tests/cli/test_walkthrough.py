"""The commands of docs/walkthrough.md, on a small part of SLAKE."""

import json
import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from vqalab.cli.main import app

PAGE = Path(__file__).parents[2] / "docs" / "walkthrough.md"
_BLOCK = re.compile(r"(?:`(\w+\.yaml)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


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
    outputs, notebook = {}, {}
    for file, language, text in _BLOCK.findall(PAGE.read_text("utf-8")):
        if language == "yaml":
            Path(file).write_text(text)
        elif language == "python":
            exec(text, notebook)
        else:
            for _, command, first, *rest in map(shlex.split, text.splitlines()):
                result = CliRunner().invoke(app, [command, first, *rest, "--json"])
                assert result.exit_code == 0, result.output
                outputs[command, first] = json.loads(result.stdout)

    study = outputs["run", "question.yaml"]
    assert len(study["comparisons"]) == 3 and len(study["effects"]) == 3
    tested = [r for r in outputs["run", "comparison.yaml"]["results"] if r["split"] == "test"]
    accuracy = {record["variant"]: record["metrics"]["accuracy"] for record in tested}
    scored = outputs["score", "answers.jsonl"]["metrics"]["accuracy"]
    assert accuracy["theirs"] == accuracy["shipped"] == scored
    assert notebook["results"].stages["computed"] == 0 and len(notebook["wrong"]) > 0
    assert outputs["report", "received/study.yaml"]["comparisons"] == study["comparisons"]
