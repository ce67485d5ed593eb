"""Tests of reading a table from each kind of file."""

import datetime
import json
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pyarrow import feather

from tests.lab import read_dataset
from vqalab import InputError

CLEAN = "id,image,question,answer\n1,a.png,What is it?,NA\n2,b.png,How many?,2\n3,a.png,Why?,none\n"
RECORDS = [
    {"id": 1, "image": "a.png", "question": "What is it?", "answer": "NA"},
    {"id": 2, "image": "b.png", "question": "How many?", "answer": 2.0},
    {"id": 3, "image": "a.png", "question": "Why?", "answer": "none"},
]
EXPECTED = [
    ("1", "a.png", "What is it?", ["NA"], "what is", "other"),
    ("2", "b.png", "How many?", ["2"], "how many", "number"),
    ("3", "a.png", "Why?", ["none"], "why", "other"),
]


@pytest.fixture
def read(tmp_path):
    for name, colour in (("a", "red"), ("b", "blue")):
        Image.new("RGB", (8, 8), colour).save(tmp_path / f"{name}.png")

    def read(name, content=None):
        if content is not None:
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        artefact, _ = read_dataset(tmp_path, format="table", path=tmp_path / name)
        columns = ["id", "image", "question", "answers", "question_type", "answer_type"]
        return [tuple(row.values()) for row in artefact.table("questions", columns).to_pylist()]

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", CLEAN),
        ("t.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("t.csv", CLEAN.replace(",", ";")),
        ("t.csv", CLEAN.replace(",", " , ")),
        ("T.TSV", CLEAN.replace(",", "\t")),
        ("t.csv", CLEAN.replace("id,image,question,answer", "Question ID,Image,QUESTION,Answer")),
        ("t.csv", "My questions, 2026\n\n" + CLEAN.replace("\n2", "\n\n,,,\n2") + "\n\n"),
        ("t.csv", CLEAN.replace("\n", ",,\n")),
        ("t.csv", CLEAN.replace("\n3", "\nid,image,question,answer\n3")),
        ("t.csv", CLEAN.replace("id,image,question,answer", "qid,img_name,query,Ground Truth")),
        ("t.csv", CLEAN.replace("?,2", "?,2.0")),
        ("t.json", json.dumps(RECORDS)),
        ("t.json", json.dumps({"version": 1, "questions": RECORDS})),
        ("t.json", json.dumps({k: dict(enumerate(r[k] for r in RECORDS)) for k in RECORDS[0]})),
        (
            "t.json",
            json.dumps({"columns": [*RECORDS[0]], "data": [[*r.values()] for r in RECORDS]}),
        ),
        ("t.jsonl", "\n\n".join(map(json.dumps, RECORDS))),
    ],
)
def test_every_way_that_people_save_a_table_gives_the_same_questions(read, name, content):
    assert read(name, content) == EXPECTED


def test_parquet_and_arrow_are_read_and_a_float32_keeps_its_digits(read, tmp_path):
    rows = [
        record | {"answer": expected[3][0]}
        for record, expected in zip(RECORDS, EXPECTED, strict=True)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet")
    feather.write_feather(pa.Table.from_pylist(rows), tmp_path / "t.arrow")
    assert read("t.parquet") == read("t.arrow") == EXPECTED
    narrow = pa.table(
        {"image": ["a.png"], "question": ["Why?"], "answer": pa.array([0.1], "float32")}
    )
    pq.write_table(narrow, tmp_path / "t.parquet")
    assert read("t.parquet")[0][3] == ["0.1"]


def test_a_spreadsheets_table_is_found_under_a_title_and_a_date_is_refused(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (["Question"], [], list(RECORDS[0]), *([*record.values()] for record in RECORDS)):
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read("t.xlsx") == EXPECTED
    sheet["D5"] = datetime.date(2026, 3, 4)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"row 5: 'answer' must be text .* a date"):
        read("t.xlsx")


@pytest.mark.parametrize("name", ["set.zip", "set.xlsx"])
def test_a_zip_that_expands_too_far_is_refused(read, tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", CLEAN + " " * 60_000_000)
    with pytest.raises(InputError, match="expands to 60 MB"):
        read(name)


def test_a_table_and_its_images_are_read_from_one_zip(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.writestr("set/t.csv", CLEAN)
        for name in ("a.png", "b.png"):
            archive.write(tmp_path / name, f"set/{name}")
            (tmp_path / name).unlink()
    assert read("set.zip") == EXPECTED


@pytest.mark.parametrize(
    "cell", ["cat|a dog", '"[""cat"", ""a dog""]"', "\"['cat', 'a dog']\"", "['cat' 'a dog']"]
)
def test_one_cell_may_hold_several_answers(read, cell):
    assert read("t.csv", f"image,question,answers\na.png,What?,{cell}\n")[0][3] == ["cat", "a dog"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", CLEAN.replace("Why?", "Why, then?"), "line 4: 5 values under 4 columns"),
        ("t.csv", CLEAN.replace("Why?", '"Why?'), "line 4: .*quotes"),
        ("t.csv", CLEAN.replace(",none", ","), "line 4: no answer"),
        ("t.csv", CLEAN.replace("Why?", "?" * 5 + "a" * 10_000), "line 4: .*longer than 10,000"),
        ("t.csv", CLEAN.replace("question", "q"), "no header row with the columns question"),
        ("t.csv", CLEAN.replace("answer", "verdict"), "no column holds the answer.*verdict"),
        (
            "t.csv",
            CLEAN.replace("id,", "gold,").replace("answer", "gt"),
            "is the answer in 'gt' or 'gold'",
        ),
        (
            "t.csv",
            CLEAN.replace("none", "x" * 20_000_000),
            r"\A.{,100}line 4: .*longer than 50,000.{,20}\Z",
        ),
        ("t.csv", CLEAN.replace("b.png", "b" * 40_000 + ".png"), r"(?s)\A.{,50}line 3: .{,600}\Z"),
        ("t.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        (
            "t.csv",
            "image,question,answers\na.png,What?,cat; dog",
            "line 2: .*one answer or several",
        ),
        ("t.csv", "image,question,answer,split\na.png,What?,cat,trian", "did you mean 'train'"),
        ("t.csv", "image,question,answer\n", "no questions"),
        ("t.jsonl", json.dumps(RECORDS[0]) + "\n{", "line 2: not valid JSON"),
        ("t.jsonl", "[" * 100_000, "line 1: .*too deep"),
        ("t.json", "[1]", "record 1: expected an object"),
        ("t.parquet", CLEAN, "t.parquet: .*[Pp]arquet"),
        ("t.xlsx", CLEAN, "not a readable spreadsheet"),
        ("t.doc", CLEAN, "save it as one"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_tables_name_the_place_and_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)
