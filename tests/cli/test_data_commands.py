"""Tests the `data` commands on real datasets."""

import json

import pytest
from typer.testing import CliRunner

import vqalab
from tests.lab import read_dataset
from vqalab.cli.main import app


def run_data(*arguments):
    """Run a `data` command, and return its exit code and its JSON."""
    result = CliRunner().invoke(app, ["data", *map(str, arguments), "--json"])
    return result.exit_code, json.loads(result.stdout)


def dataset_options(folder, *formats):
    options = []
    for format in formats:
        options += ["--format", format, "--path", folder / format.replace("-", "")]
    return options


def test_check_counts_the_full_datasets_and_their_quirks(real_data):
    code, report = run_data(
        "check", *dataset_options(real_data / "full", "aokvqa", "okvqa", "vqa-x")
    )
    counts = {(s["dataset"], s["split"]): (s["questions"], s["labelled"]) for s in report["splits"]}
    assert code == 0 and counts == {
        ("aokvqa", "train"): (17055, 17055),
        ("aokvqa", "val"): (1145, 1145),
        ("aokvqa", "test"): (6702, 0),
        ("okvqa", "train"): (9009, 9009),
        ("okvqa", "val"): (5046, 5046),
        ("vqa-x", "train"): (3187, 3187),
        ("vqa-x", "val"): (1459, 1459),
        ("vqa-x", "test"): (1968, 1968),
    }
    repeats = [quirk for quirk in report["quirks"] if "choice is repeated" in quirk]
    assert sum("_test" not in quirk for quirk in repeats) == 37


def test_an_image_is_one_image_under_its_2014_and_2017_names(real_data):
    mini = real_data / "mini"
    table = ("--format", "table", "--path", mini / "questions.jsonl")
    code, report = run_data(
        "check", *dataset_options(mini, "aokvqa", "okvqa", "vqa-x"), "--images", mini / "coco"
    )
    shared = {(o["first"], o["second"]): o["images"] for o in report["overlaps"]}
    assert code == 0 and shared["aokvqa train", "okvqa val"] == 222
    assert shared["aokvqa train", "vqa-x test"] == 122
    overlaps = run_data("check", *table, "--format", "vqa-v2", "--path", mini / "vqa_v2")[1][
        "overlaps"
    ]
    assert overlaps[0]["second"] == "vqa-v2 train" and overlaps[0]["questions"] > 550


def test_check_lists_every_bad_record(real_data, tmp_path):
    records = json.loads((real_data / "mini/aokvqa/aokvqa_v1p0_val.json").read_text())
    for record in records[:30]:
        del record["question"]
    records[40]["correct_choice_idx"], records[50]["image_id"] = 4, 1
    (tmp_path / "aokvqa_v1p0_val.json").write_text(json.dumps([*records, records[60]]))
    code, report = run_data(
        "check", "--format", "aokvqa", "--path", tmp_path, "--images", real_data / "mini/coco"
    )
    places = [int(problem.split("record ")[1].split(":")[0]) for problem in report["problems"]]
    assert code == 2 and sorted(places) == [*range(1, 31), 41, 51, 284]


def test_split_writes_the_split_that_a_study_makes(real_data, tmp_path):
    mini = real_data / "mini"
    source = ("--format", "vqa-v2", "--path", mini / "vqa_v2")
    arguments = ("split", tmp_path / "cp", *source, "--seed", 3)
    assert run_data(*arguments)[0] == 0
    options = {"format": "vqa-v2", "path": mini / "vqa_v2", "images": mini / "coco"}
    _, split_with_seed = read_dataset(tmp_path, **options, resplit="changing-priors")
    in_study = split_with_seed(3).test.select("id").read()
    written = vqalab.read("vqa-cp-v2", tmp_path / "cp", "test")
    assert sorted(written["id"].to_pylist()) == in_study["id"].to_pylist()
    records = json.loads((tmp_path / "cp" / "vqacp_v2_train_annotations.json").read_text())
    assert {record["coco_split"] for record in records} == {"train2014", "val2014"}
    assert records[0]["answers"][0].keys() == {"answer", "answer_confidence", "answer_id"}
    assert run_data(*arguments)[0] == 2, "it must not overwrite"


def test_a_dataset_is_never_taken_from_another_file_than_was_meant(tmp_path):
    for version in ("1.0", "1.1"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "vqaX_val.json").write_text("{}")
    with pytest.raises(vqalab.InputError, match=r"has both .*1\.0.* and .*1\.1"):
        vqalab.read("vqa-x", tmp_path, "val")
    (corrected := tmp_path / "1.0" / "vqaX_val_corrected.json").write_text("{}")
    with pytest.raises(vqalab.InputError, match="files with its own names"):
        vqalab.read("vqa-x", corrected, "val")


def test_check_names_half_a_split_and_spares_absent_leaderboard_images(real_data, tmp_path):
    files = [
        *(real_data / "mini/okvqa").glob("*s.json"),
        real_data / "full/aokvqa/aokvqa_v1p0_test.json",
    ]
    for file in files:
        if file.name != "mscoco_val2014_annotations.json":
            (tmp_path / file.name).symlink_to(file)
    (tmp_path / "unrelated.zip").write_text("broken")
    both = ("--format", "okvqa", "--path", tmp_path, "--format", "aokvqa", "--path", tmp_path)
    _, report = run_data("check", *both, "--images", real_data / "mini/coco")
    (problem,) = report["problems"]
    assert "needs mscoco_val2014_annotations.json" in problem and "are absent" in report["notes"][0]


def test_an_unlabelled_split_cannot_be_scored(real_data):
    with pytest.raises(vqalab.InputError, match="only a leaderboard scores it"):
        vqalab.score("any.json", "aokvqa", real_data / "full" / "aokvqa", "test")
