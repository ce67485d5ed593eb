"""Tests answering a whole table or folder with a bundle."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import vqalab
from tests.data.test_vcr import write_vcr
from tests.lab import PAIR, STUDY, UMAE_STUDY, Lab
from vqalab import InputError
from vqalab.bundles.model import Model
from vqalab.cli.main import app
from vqalab.data.image_decoding import decode_image
from vqalab.store.files import members

TABLE = "data/questions.jsonl"


@pytest.fixture
def lab(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    return lab


@pytest.fixture
def batches(monkeypatch):
    """Return a list that gets each batch's size. The batch after `stop_after` is interrupted."""

    class Sizes(list):
        stop_after = None

    sizes, answer = Sizes(), Model.answer

    def counted(model, requests):
        if len(sizes) == sizes.stop_after:
            raise KeyboardInterrupt
        sizes.append(len(requests))
        return answer(model, requests)

    monkeypatch.setattr(Model, "answer", counted)
    return sizes


def predict(bundle, table=TABLE, out=None, **options):
    return vqalab.predict(bundle, table, out, progress=False, **options)


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "parquet"])
def test_the_file_scores_as_the_study_did_and_is_not_computed_twice(lab, bundles, batches, suffix):
    file = lab.folder / "out" / f"answers.{suffix}"
    answers = predict(bundles / "both", out=file, split="test")
    card = vqalab.load(bundles / "both").card
    (expected,) = (score for score in card["scores"] if score["split"] == "test")
    assert vqalab.score(file, "table", TABLE, "test").metrics == expected["metrics"]
    assert answers["id"].to_pylist() == [r["id"] for r in lab.rows() if r["split"] == "test"]
    written = file.read_bytes()
    assert predict(bundles / "both", out=file, split="test") == answers
    assert file.read_bytes() == written and batches == [64, 32]
    assert [path.name for path in file.parent.iterdir()] == [file.name]


def test_it_gives_the_studys_answers_and_explanations(lab, bundles):
    source = Lab(bundles / "lab")
    for study, variant, table in ((STUDY + PAIR, "san", TABLE), (UMAE_STUDY, "umae", None)):
        lab.study.write_text(study)
        shutil.copytree(source.workspace, lab.workspace, dirs_exist_ok=True)
        saved = lab.results().predictions(variant)
        names = [name for name in ("id", "answer", "explanation") if name in saved.column_names]
        if variant == "umae":
            pq.write_table(saved.select(["id", "image", "question"]), table := "shapes.parquet")
        answers = predict(bundles / variant, table, split="test" if variant == "san" else None)
        assert answers.sort_by("id").select(names).to_pylist() == saved.select(names).to_pylist()
    assert "explanation" not in predict(bundles / "umae", table, explain=False).column_names


def test_it_continues_after_an_interruption_but_not_from_stale_answers(lab, bundles, batches):
    file, journal = lab.folder / "answers.csv", lab.folder / "answers.csv.partial"
    lab.save_rows(rows := lab.rows()[:40])
    batches.stop_after = 3
    with pytest.raises(KeyboardInterrupt):
        predict(bundles / "san", out=file, batch_size=10)
    assert not file.exists()
    journal.write_bytes(journal.read_bytes()[:-20])  # A kill cuts the third batch short.
    batches.stop_after = None
    resumed = predict(bundles / "san", out=file, batch_size=10)
    assert batches == [10] * 5 and resumed["answer"] == predict(bundles / "san")["answer"]

    batches.clear()
    lab.save_rows([*rows, rows[0] | {"id": "new"}])
    assert len(predict(bundles / "san", out=file)) == 41 and batches == [1]
    written = file.read_bytes()
    with pytest.raises(InputError, match="already exists"):
        predict(bundles / "both", out=file)
    shutil.copy(lab.folder / "data/images/0000059.png", lab.folder / "data" / rows[0]["image"])
    with pytest.raises(InputError, match="already exists"):
        predict(bundles / "san", out=file)
    assert file.read_bytes() == written


def test_a_table_needs_no_answers_and_may_embed_its_images(lab, bundles):
    rows = lab.rows()[:12]
    images = [(lab.folder / "data" / row["image"]).read_bytes() for row in rows]
    columns = {"photo": images, "query": [r["question"] for r in rows], "split": ["ward 3"] * 12}
    pq.write_table(pa.table(columns), "new.parquet")
    answers, model = predict(bundles / "san", "new.parquet"), vqalab.load(bundles / "san")
    expected = [model.ask(*pair)["answer"] for pair in zip(images, columns["query"], strict=True)]
    assert answers["answer"].to_pylist() == expected
    assert answers["id"].to_pylist() == [str(number) for number in range(1, 13)]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_file_with_open_questions_and_unmade_choices_is_scored(lab, bundles, suffix):
    rows = lab.rows()[:12]
    for row in rows[:8]:
        row |= {"answer": "tea", "choices": ["cake", "tea"]}  # The model knows neither.
    rows[8]["choices"] = [rows[8]["answer"], "tea"]
    lab.save_rows(rows)
    predict(bundles / "san", out=f"answers.{suffix}")
    scores = vqalab.score(f"answers.{suffix}", "table", TABLE)
    assert scores.metrics["multiple_choice"] == pytest.approx(100 / 9, abs=0.01)


def test_the_command_asks_about_each_image_of_a_folder(lab, bundles):
    questions = ["--question", "Is it red?", "--question", "How many stars are there?"]
    command = ["predict", str(bundles / "san"), "data", *questions, "--out", "a.json", "--json"]
    assert json.loads(CliRunner().invoke(app, command).stdout)["questions"] == 120
    last = json.loads((lab.folder / "a.json").read_text())[-1]
    reply = vqalab.load(bundles / "san").ask("data/images/0000059.png", questions[-1])
    assert (last["id"], last["answer"]) == ("images/0000059.png#2", reply["answer"])


def test_bad_input_is_refused_before_the_model_answers(lab, bundles, batches):
    (lab.folder / "data/images/0000003.png").unlink()
    for options, message in [
        ({}, "0000003.png.*\n--missing-images skip"),
        ({"out": TABLE, "missing_images": "skip"}, "already exists"),
        ({"out": "answers.txt"}, "must end in"),
        ({"out": "study.yaml/answers.csv"}, "not a folder that you can write to"),
        ({"table": "data/images"}, "--question asks about each image"),
        ({"table": "data", "question": "?"}, "--question: no question"),
        ({"table": "data", "question": "Why?", "split": "test"}, "--split has no effect"),
        ({"images": "backbone", "missing_images": "skip"}, "--images names the folder"),
    ]:
        with pytest.raises(InputError, match=message):
            predict(bundles / "san", **options)
    assert not batches
    assert len(predict(bundles / "san", missing_images="skip")) == len(lab.rows()) - 8


@pytest.mark.parametrize(("bundle", "is_drawn"), [("umae", True), ("san", False)])
def test_vcrs_highlights_are_drawn_for_a_model_that_learned_from_them(
    lab, bundles, monkeypatch, bundle, is_drawn
):
    write_vcr(folder := lab.folder / "vcr")
    shown, answer = set(), Model.answer

    def recorded(model, requests):
        shown.update(request.image for request in requests)
        return answer(model, requests)

    monkeypatch.setattr(Model, "answer", recorded)
    predict(bundles / bundle, folder, "answers.json", format="vcr", split="val", explain=False)
    files = [file for archive in folder.glob("*.zip") for file in members(archive)]
    pictures = [file.read_bytes() for file in files if not file.name.endswith(("json", "jsonl"))]
    originals = {decode_image(content, "").tobytes() for content in pictures}
    given = {decode_image(content, "").tobytes() for content in shown}
    assert given and bool(given - originals) == is_drawn
