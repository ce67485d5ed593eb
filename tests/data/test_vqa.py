import json
import zipfile

import pytest

from tests.lab import read_dataset
from vqalab import InputError
from vqalab.data.formats import vqa, vqa_columns
from vqalab.data.formats.layouts import find_official_files
from vqalab.data.question_types import NO_TYPE, QUESTION_TYPES
from vqalab.data.schema import question_table


def load_official(real_data, split):
    """Return the content of a split's questions file and of its annotations file."""
    folder = real_data / "mini" / "vqa_v2"
    questions = json.loads((folder / f"v2_OpenEnded_mscoco_{split}2014_questions.json").read_text())
    annotations = json.loads((folder / f"v2_mscoco_{split}2014_annotations.json").read_text())
    return questions, annotations


def write_layout(real_data, folder, format, edit=lambda questions, annotations: None):
    """Write the small VQA v2 sample in the files of `format`, after `edit` has changed it."""
    folder.mkdir()
    for split in ("train", "val"):
        questions, annotations = load_official(real_data, split)
        edit(questions["questions"], annotations["annotations"])
        if format.startswith("vqa-cp"):
            stem = f"vqacp_{format[-2:]}_{'test' if split == 'val' else split}"
            (folder / f"{stem}_questions.json").write_text(json.dumps(questions["questions"]))
            (folder / f"{stem}_annotations.json").write_text(json.dumps(annotations["annotations"]))
            continue
        prefix = "v2_" if format == "vqa-v2" else ""
        with zipfile.ZipFile(folder / f"{prefix}{split}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            name = f"mscoco_{split}2014"
            archive.writestr(f"{prefix}OpenEnded_{name}_questions.json", json.dumps(questions))
            archive.writestr(f"{prefix}{name}_annotations.json", json.dumps(annotations))


@pytest.mark.parametrize("format", ["vqa-v1", "vqa-v2", "vqa-cp-v1", "vqa-cp-v2"])
def test_each_official_layout_gives_the_annotated_answers(real_data, tmp_path, format):
    write_layout(real_data, tmp_path / "vqa", format)
    images = real_data / "mini" / "coco"
    _, split = read_dataset(tmp_path, format=format, path=tmp_path / "vqa", images=images)
    test = split().test.select("id", "answers").read().to_pydict()
    expected = {
        str(record["question_id"]): [given["answer"] for given in record["answers"]]
        for record in load_official(real_data, "val")[1]["annotations"]
    }
    assert dict(zip(test["id"], test["answers"], strict=True)) == expected
    assert ("coverage" in split().artefact.facts) == format.startswith("vqa-cp")


def test_zipped_images_and_annotations_give_the_same_keys(real_data, tmp_path):
    mini = real_data / "mini"
    write_layout(real_data, tmp_path / "vqa", "vqa-v2")
    files = [load_official(real_data, split)[0] for split in ("train", "val")]
    ids = {question["image_id"] for file in files for question in file["questions"]}
    with zipfile.ZipFile(tmp_path / "vqa" / "train2014.zip", "w") as archive:
        for image in (mini / "coco").glob("*2014/*.jpg"):
            if int(image.stem[-12:]) in ids:
                archive.write(image, image.relative_to(mini / "coco"))
    _, zipped = read_dataset(tmp_path, format="vqa-v2", path=tmp_path / "vqa")
    _, loose = read_dataset(tmp_path, format="vqa-v2", path=mini / "vqa_v2", images=mini / "coco")
    assert zipped().artefact.facts == loose().artefact.facts


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda q, a: q.append(q[0]), r"record 562: duplicate id '124580008', .*record 1"),
        (lambda q, a: a.pop(0), r"record 1: question 124580008 is not in"),
        (lambda q, a: a[3].pop("answers"), r"annotations.json, record 4: .*`answers`"),
        (lambda q, a: q[2].update(image_id=7), r"record 3: image 7 is not in"),
    ],
)
def test_bad_records_are_named(real_data, tmp_path, edit, message):
    write_layout(real_data, tmp_path / "vqa", "vqa-cp-v2", edit)
    with pytest.raises(InputError, match=message):
        images = real_data / "mini" / "coco"
        read_dataset(tmp_path, format="vqa-cp-v2", path=tmp_path / "vqa", images=images)


def read_both_ways(folder, format):
    """Return the table that is read by columns, and the table and problems of single questions."""
    files, problems = find_official_files(format, folder)[0], []
    questions = (q for split, by_role in files.items() for q in vqa.read(split, by_role, problems))
    return vqa_columns.read_table(files), question_table([questions], problems, []), problems


@pytest.mark.parametrize(
    "edit",
    [
        lambda q, a: None,
        lambda q, a: a.reverse(),
        lambda q, a: q[1].update(question="这是什么？"),
        lambda q, a: a[1].update(multiple_choice_answer=" Two  Dogs. "),
        lambda q, a: a[1].update(multiple_choice_answer=" "),
        lambda q, a: a[1]["answers"][0].update(answer=""),
    ],
)
def test_reading_by_columns_gives_the_table_of_single_questions(real_data, tmp_path, edit):
    write_layout(real_data, folder := tmp_path / "vqa", "vqa-v2", edit)
    unlabelled = [{"question_id": 7, "image_id": 1, "question": "How many are there?"}]
    (folder / "v2_OpenEnded_mscoco_test2015_questions.json").write_text(json.dumps(unlabelled))
    by_columns, expected, problems = read_both_ways(folder, "vqa-v2")
    assert not problems and by_columns.equals(expected)


@pytest.mark.parametrize(
    "edit",
    [
        lambda q, a: (q.append(q[0]), a.append(a[0])),
        lambda q, a: q[1].update(question_id=q[0]["question_id"]),
        lambda q, a: a[1].update(question_id=a[0]["question_id"]),
        lambda q, a: q[1].update(question="?"),
        lambda q, a: q[1].update(question="why " * 3000),
        lambda q, a: q[1].update(image_id=2**70),
        lambda q, a: a[1].update(answers=[{"answer": " "}]),
        lambda q, a: a[1].update(answers=[{"answer": "a"}] * 101),
        lambda q, a: a[1].update(answers=[{"answer": "a" * 50_001}]),
        lambda q, a: a[1].update(answers=[{"answer": "dog", "raw_answer": "dogs"}]),
        lambda q, a: a[1].update(question_type=""),
        lambda q, a: (q.clear(), a.clear()),
    ],
)
def test_reading_by_columns_declines_bad_and_unusual_records(real_data, tmp_path, edit):
    write_layout(real_data, tmp_path / "vqa", "vqa-cp-v2", edit)
    assert read_both_ways(tmp_path / "vqa", "vqa-cp-v2")[0] is None


def test_the_question_types_are_the_official_list(real_data):
    listed = real_data / "full" / "vqa_v2" / "QuestionTypes" / "mscoco_question_types.txt"
    assert QUESTION_TYPES | {NO_TYPE} == set(listed.read_text().strip().splitlines())
