"""Tests exporting a user's own family, whose bundle carries its code."""

import os
import sys

import pytest
from PIL import Image

import vqalab
from tests.bundles.test_bundles import assert_answers_as_saved, export_and_move
from tests.models.test_own_family import manual_example
from vqalab import InputError
from vqalab.serving.launching import read_launch

ECHO = """
import os

import pyarrow as pa

from vqalab import Family, Stage
from vqalab.settings import UserPath

os.environ["OWN_CODE_RAN"] = "yes"


def keep(run, notes):
    (run.output / "model").mkdir()
    (run.output / "model" / "notes.txt").write_text(notes.file.read_text())


def answer_all(run, rows):
    ids = rows.read()["id"]
    run.output.save_table("predictions", pa.table({"id": ids, "answer": ["yes"] * len(ids)}))


class Echo(Family):
    notes: UserPath

    def trained_stages(self):
        return ()

    def train(self, setup):
        return {"kept": Stage("kept", keep, {"notes": setup.file(self.notes)})}

    def predict(self, setup, trained, part):
        return Stage("predict", answer_all, {"rows": part.select("id")})

    def answerer(self, trained, device):
        from mine.words import WORD

        assert not self.notes.exists()
        notes = (trained["kept"] / "model/notes.txt").read_text()
        return lambda questions: [
            {"answer": WORD, "explanation": f"{notes} {q.image.size}", "choice": q.choices[-1]}
            for q in questions
        ]
"""


def export_echo(lab, word, monkeypatch):
    (package := lab.folder / "mine").mkdir(exist_ok=True)
    (package / "echo.py").write_text(ECHO)
    (package / "words.py").write_text(f"WORD = {word!r}")
    (lab.folder / "notes.txt").write_text("noted")
    lab.study.write_text(
        "data: {format: table, path: data/questions.jsonl}\n"
        "model: {family: 'mine.echo:Echo', notes: notes.txt}"
    )
    monkeypatch.setenv("OWN_CODE_RAN", "no")
    lab.compute()
    bundle = vqalab.export(lab.study, "Echo", lab.folder / word, workspace=lab.workspace)
    monkeypatch.setenv("OWN_CODE_RAN", "no")
    return bundle


def test_the_manuals_network_gives_its_saved_predictions_without_its_source(lab):
    lab.write_manuals_film()
    overrides = ["train.epochs=2", "train.precision=float32"]
    saved = lab.results(*overrides).predictions("no-attention").to_pylist()
    bundle = export_and_move(lab, "no-attention", *overrides)
    (lab.folder / "film.py").unlink()
    assert_answers_as_saved(lab, bundle, saved, "confidence", trust_code=True)
    assert "It runs film.py" in (bundle / "README.md").read_text()


def test_the_manuals_prior_is_exported_only_with_its_answerer(lab):
    source = manual_example(2)
    lab.add("variants: {mine: {model: {family: 'my_module:Prior', rank: 2}}}")
    (lab.folder / "my_module.py").write_text(source.partition("    def answerer")[0])
    lab.compute()
    with pytest.raises(InputError, match="define its `answerer`"):
        export_and_move(lab, "mine")
    (lab.folder / "my_module.py").write_text(source)
    saved = lab.results().predictions("mine").to_pylist()
    assert_answers_as_saved(lab, export_and_move(lab, "mine"), saved, trust_code=True)


def test_no_code_runs_untrusted_or_altered(lab, monkeypatch):
    bundle = export_echo(lab, "red", monkeypatch)
    assert str(lab.folder) not in (bundle / "bundle.json").read_text()
    for use in (
        lambda: vqalab.load(bundle),
        lambda: vqalab.predict(bundle, lab.folder / "data"),
        lambda: read_launch(bundle, "127.0.0.1", None),
    ):
        with pytest.raises(InputError, match=r"code for mine.echo:Echo.*--trust-code"):
            use()
    assert read_launch(bundle, "127.0.0.1", None, trust_code=True).trusted == ["Echo"]
    next(bundle.rglob("words.py")).write_text("WORD = 'tan'")
    with pytest.raises(InputError, match="damaged"):
        vqalab.load(bundle, trust_code=True)
    assert os.environ["OWN_CODE_RAN"] == "no"


def test_each_bundle_runs_its_own_copy_of_a_module(lab, scene, monkeypatch):
    bundles = {word: export_echo(lab, word, monkeypatch) for word in ("red", "blue")}
    imported = sys.modules["mine.echo"]
    models = {word: vqalab.load(bundle, trust_code=True) for word, bundle in bundles.items()}
    for word, model in models.items():
        reply = model.ask(scene, "What is it?", ["cake", "tea"])
        assert (reply["answer"], reply["choice"]) == (word, "tea")
        assert reply["explanation"] == f"noted {Image.open(scene).size}"
    assert sys.modules["mine.echo"] is imported
