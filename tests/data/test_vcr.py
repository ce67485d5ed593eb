import csv
import json
import zipfile

import pytest
from PIL import Image
from typer.testing import CliRunner

import vqalab
from tests.lab import UMAE_STUDY
from vqalab.api.scoring import find_source
from vqalab.cli.main import app
from vqalab.data.entities import entity_colour
from vqalab.data.show import load_question_image

BOXES = [[20 * n, 0, 20 * n + 18, 40, 0.9] for n in range(5)]


def record(split, number, **changes):
    labels = {"answer_label": number % 4, "rationale_label": 0} if split != "test" else {}
    return {
        "annot_id": f"{split}-{number}",
        "img_fn": f"movie/{split}{number}.jpg",
        "objects": ["person", "person", "person", "car", "person"],
        "question": ["Why", "are", [0, 2], "here", "?"],
        "answer_choices": [
            [[1], "'", "s", "late", "."],
            ["To", "fix", [3], "."],
            ["Rain", "."],
            ["To", "eat", "."],
        ],
        "rationale_choices": [[[4], "called", "."]] * 4,
        **labels,
        **changes,
    }


@pytest.fixture
def vcr(tmp_path):
    return write_vcr(tmp_path / "vcr")


def write_vcr(folder):
    """Write a small VCR as it is downloaded, in two zips."""
    folder.mkdir()
    with (
        zipfile.ZipFile(folder / "vcr1annots.zip", "w") as annotations,
        zipfile.ZipFile(folder / "vcr1images.zip", "w") as images,
    ):
        for shade, (split, count) in enumerate((("train", 20), ("val", 4), ("test", 3))):
            records = [record(split, number) for number in range(count)]
            annotations.writestr(f"{split}.jsonl", "\n".join(map(json.dumps, records)))
            for number in range(count):
                stem = f"vcr1images/movie/{split}{number}"
                with images.open(f"{stem}.jpg", "w") as file:
                    Image.new("RGB", (100, 40 + number), (0, 0, 9 * shade)).save(file, "PNG")
                images.writestr(f"{stem}.json", json.dumps({"boxes": BOXES}))
    return folder


def test_the_authors_example_record_is_read_as_sentences(real_data):
    (row,) = vqalab.read("vcr", real_data / "format_examples" / "vcr").to_pylist()
    assert row["question"] == "Does Riley feel comfortable?"
    assert row["answers"] == ["No she does not."]
    assert row["explanations"] == ["She is standing with her arms crossed and looks disturbed."]


def test_names_match_their_highlights_and_give_no_answer_away(vcr):
    rows = vqalab.read("vcr", vcr).to_pylist()
    assert rows[0]["question"] == "Why are Alex and Riley here?"
    assert rows[0]["choices"][:2] == ["Sam's late.", "To fix car."]
    assert {tuple(row["entity_names"]) for row in rows} == {("Alex", "Sam", "Riley", "car")}
    image = load_question_image(find_source("vcr", vcr), rows[0], None)
    outlines = [image.getpixel((box[0] + 1, 20)) for box in BOXES]
    assert outlines == [*map(entity_colour, rows[0]["entity_names"]), (0, 0, 0)]
    assert len(set(outlines)) == 5


def test_a_tag_past_the_objects_is_named(tmp_path):
    (tmp_path / "val.jsonl").write_text("\n" + json.dumps(record("val", 0, question=["Is", [9]])))
    with pytest.raises(vqalab.InputError, match=r"val\.jsonl, line 2: it refers to"):
        vqalab.read("vcr", tmp_path)


def test_indices_and_leaderboard_probabilities_are_choices(vcr, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({f"val-{n}": min(n, 2) for n in range(4)}))
    lines = [f"val-{n},0.1,0.6,0.2,0.1" for n in range(4)]
    (tmp_path / "b.csv").write_text(
        "\n".join(["annot_id,answer_0,answer_1,answer_2,answer_3", *lines])
    )
    table = vqalab.score([tmp_path / "a.json", tmp_path / "b.csv"], "vcr", vcr, "val").table
    assert table["accuracy"].to_pylist() == table["multiple_choice"].to_pylist() == [75, 25]
    assert "answer_bertscore" not in table.column_names


def test_sentence_answers_get_bertscore(vcr, tmp_path):
    answers = ["Sam's late.", "They repair a car.", "Rain.", "To eat."]
    (tmp_path / "a.json").write_text(
        json.dumps([{"id": f"val-{n}", "answer": a} for n, a in enumerate(answers)])
    )
    scores = vqalab.score(tmp_path / "a.json", "vcr", vcr, "val")
    exact, reworded, *_ = scores.questions["answer_bertscore"].to_pylist()
    assert 60 < reworded < 99 and exact == pytest.approx(100) and "accuracy" not in scores.metrics


def test_a_study_writes_the_leaderboards_csv(lab, vcr):
    results = lab.results(
        f"data={{format: vcr, path: {vcr}}}",
        "model={family: san}",
        "score.word_vectors=" + str(lab.folder / "vectors.txt"),
    )
    with open(results.leaderboard[0]["file"]) as file:  # noqa: PTH123
        rows = list(csv.DictReader(file))
    assert [row["annot_id"] for row in rows] == ["test-0", "test-1", "test-2"]
    assert len(rows[0]) == 21
    assert sum(float(rows[0][f"answer_{n}"]) for n in range(4)) == 1


def test_check_finds_missing_boxes(vcr):
    with zipfile.ZipFile(vcr / "vcr1images.zip") as images:
        images.extractall(vcr)
    (vcr / "vcr1images" / "movie" / "val1.json").write_text(json.dumps({"boxes": BOXES[:2]}))
    result = CliRunner().invoke(
        app, ["data", "check", "--format", "vcr", "--path", str(vcr), "--json"]
    )
    (problem,) = json.loads(result.stdout)["problems"]
    assert result.exit_code == 2
    assert "val.jsonl, line 2" in problem and "no box for object 3" in problem


def test_umae_gets_the_highlights_and_scores_its_sentences(lab, vcr):
    lab.study.write_text(UMAE_STUDY)
    overrides = (
        f"data={{format: vcr, path: {vcr}}}",
        "score.metrics=[bertscore]",
        "train.epochs=1",
    )
    lab.add("score.word_vectors: vectors.txt\ngrid: {model.highlights: [true, false]}")
    results = lab.results(*overrides)
    assert {"multiple_choice", "answer_bertscore"} <= results.records[0]["metrics"].keys()
    assert len(results.leaderboard) == 2
    part_images = [
        entry.cell.model.trained["umae"].arguments["train"]["pictures"]
        for entry in lab.plan(*overrides).entries
    ]
    marked, plain = (images.by_id[images.ids[0]].load() for images in part_images)
    assert marked.getpixel((2, 20)) == entity_colour("Alex") != plain.getpixel((2, 20))
