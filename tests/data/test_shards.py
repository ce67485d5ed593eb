"""Tests of datasets in several files with embedded images, and of the options that pick rows."""

import base64
import csv
import json
import shutil
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import vqalab
from tests.lab import SAN, accuracies, computed
from vqalab import InputError
from vqalab.api import studies
from vqalab.api.scoring import find_source
from vqalab.data.read_stage import hash_files, read_stage
from vqalab.data.tables import embedded
from vqalab.store.planning import PlanContext
from vqalab.store.workspace import Workspace

HUB_NAMES = {"train": "train", "val": "validation", "test": "test"}
PRIOR = "model={family: prior}"


@pytest.fixture
def san(lab):
    lab.add(f"variants: {{san: {{model: {SAN}}}}}")
    return lab


def write_shards(lab, folder="shards/data"):
    """Write the lab's data as the hub stores a dataset: Parquet shards with embedded images."""
    (lab.folder / folder).mkdir(parents=True)
    for split, name in HUB_NAMES.items():
        rows = [row for row in lab.rows() if row.pop("split") == split]
        for row in rows:
            row["image"] = {
                "bytes": (lab.folder / "data" / row["image"]).read_bytes(),
                "path": None,
            }
        for number, half in enumerate((rows[::2], rows[1::2])):
            file = lab.folder / folder / f"{name}-0000{number}-of-00002.parquet"
            pq.write_table(pa.Table.from_pylist(half), file)


@pytest.mark.parametrize(
    "data",
    [
        "{format: table, path: shards}",
        "{format: table, path: 'shards/data/*.parquet'}",
        "{format: hub, path: ./shards}",
        "{format: table, path: {train: shards/*/tr*, valid: shards/*/va*, test: shards/*/te*}}",
    ],
)
def test_shards_with_embedded_images_are_the_same_stages_as_a_table_and_a_folder(san, data):
    expected = accuracies(san.results())
    write_shards(san)
    assert set(computed(san.compute(f"data={data}"))) == {"read", "split"}
    assert accuracies(san.results(f"data={data}")) == expected


def test_a_study_runs_from_shards_to_a_report_and_a_bundle(ray_running, san, monkeypatch):
    monkeypatch.setattr(embedded, "_PACK_BYTES", 5000)
    expected = accuracies(san.twin().results())
    write_shards(san)
    shutil.rmtree(san.folder / "data")
    san.add("data.path: shards")
    results = vqalab.run(san.study, workspace=san.workspace, progress=False)
    assert accuracies(results) == expected and "data:image/" in results.report.read_text()
    assert len(list(san.workspace.glob("stages/read/*/images-*.zip"))) > 1
    shutil.rmtree(san.folder / "shards")
    assert vqalab.export(san.study, "san", san.folder / "bundle", workspace=san.workspace).exists()


def test_an_image_may_be_base64_or_the_index_of_a_row_that_holds_it(san):
    expected, first_with = accuracies(san.results()), {}
    with (san.folder / "kit.tsv").open("w", newline="") as file:
        writer = csv.writer(file, delimiter="\t")
        writer.writerow(["index", "image", "question", "answer", "split"])
        for row in san.rows():
            content = base64.b64encode((san.folder / "data" / row["image"]).read_bytes()).decode()
            is_first = first_with.setdefault(row["image"], row["id"]) == row["id"]
            image = content if is_first else first_with[row["image"]]
            writer.writerow([row["id"], image, row["question"], row["answer"], row["split"]])
    assert accuracies(san.results("data.path=kit.tsv")) == expected


def test_memory_does_not_grow_with_the_embedded_images(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(600, 150, 150, 3), dtype=np.uint8)
    rows = []
    for pixels in noise:
        Image.fromarray(pixels).save(tmp_path / "one.bmp")
        rows.append(
            {"image": (tmp_path / "one.bmp").read_bytes(), "question": "Why?", "answer": "no"}
        )
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet", row_group_size=64)
    vqalab.read("table", tmp_path / "t.parquet")  # This read keeps imports out of the peak.
    context = PlanContext(Workspace.open(tmp_path / "workspace"))
    source = find_source("table", tmp_path / "t.parquet")
    files = hash_files(source, context.workspace, all_splits=True)
    stage = read_stage(source.format, files, source.options)
    tracemalloc.start()
    context.compute(stage)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < noise.nbytes / 2


def test_a_row_with_several_images_is_refused_by_name(tmp_path):
    rows = [
        {"id": "one", "image_1": "a.png"},
        {"id": "two", "image_1": "a.png", "image_2": "b.png"},
    ]
    file = tmp_path / "t.json"
    file.write_text(json.dumps([row | {"question": "Why?", "answer": "no"} for row in rows]))
    with pytest.raises(InputError, match="record 2: question two has 2 images"):
        vqalab.read("table", file)
    assert vqalab.read("table", file, where={"image_count": 1})["id"].to_pylist() == ["one"]


@pytest.mark.parametrize(
    ("names", "outcome"),
    [
        (["train.csv", "dev.csv", "labels.csv", "old/test.csv"], {"train": 1, "val": 1}),
        (["dev.csv", "validation.csv"], {"dev": 1, "val": 1}),
        (["train/0.csv", "train/1.csv", "test/0.csv"], {"train": 2, "test": 1}),
        (["part-1.csv", "part-2.csv"], {"": 2}),
        (["train.csv", "train_old.csv"], "are not shards of one table"),
        (["test_v1.csv", "test_v2.csv"], "are not shards of one table"),
        (["questions.csv", "labels.csv"], "are not shards of one table"),
    ],
)
def test_a_folders_files_are_read_by_split_unless_they_are_not_shards(tmp_path, names, outcome):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("image,question,answer\na.png,Why?,no")
    if isinstance(outcome, str):
        with pytest.raises(InputError, match=outcome):
            vqalab.read("table", tmp_path)
    else:
        splits = vqalab.read("table", tmp_path)["split"].to_pylist()
        assert {split: splits.count(split) for split in splits} == outcome


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        ("image,question,label,lang\na.png,Why?,no,en", {}, "split test has 'label' instead"),
        ("image,question,answer\na.png,Why?,no", {"where": {"lang": "en"}}, "no row of split test"),
        ("image,question,answer,split\na,Why?,no,train\nb,Why?,no,test", {}, "hold the splits"),
    ],
)
def test_a_test_file_that_would_vanish_or_hold_train_is_refused(tmp_path, test, options, message):
    (tmp_path / "train.csv").write_text("image,question,answer,lang\na.png,Why?,no,en")
    (tmp_path / "test.csv").write_text(test)
    with pytest.raises(InputError, match=message):
        vqalab.read("table", tmp_path, **options)


def test_splits_that_differ_by_a_digit_stay_apart(tmp_path):
    file = tmp_path / "t.csv"
    file.write_text("image,question,answer,split\na,Why?,no,test1\na,Why?,no,test2")
    questions = vqalab.read(
        "table", file, splits={"val": "test1", "test": "test2"}, slices="question_type"
    )
    assert questions.select(["split", "slices"]).to_pydict() == {
        "split": ["val", "test"],
        "slices": [["why"]] * 2,
    }


def test_splits_whose_ids_start_afresh_can_be_renamed_or_pooled(lab):
    for split, name in (("train", "dev"), ("test", "testmini")):
        rows = [
            {k: row[k] for k in ("image", "question", "answer")}
            for row in lab.rows()
            if row["split"] == split
        ]
        (lab.folder / "data" / f"{name}.json").write_text(json.dumps(rows))
    with pytest.raises(InputError, match="say which they are with `splits`"):
        lab.plan("data.path=data")
    renamed = lab.results("data.path=data", "data.splits={train: dev, test: testmini}", PRIOR)
    assert renamed.records[0]["counts"]["questions"] == 96
    pooled = lab.results("data.path=data", "data.resplit=by-image", PRIOR).predictions("prior")
    assert {id.split("/")[0] for id in pooled["id"].to_pylist()} == {"val", "testmini"}


def test_images_are_found_by_id_or_in_the_one_folder_that_has_them(lab):
    expected = accuracies(lab.results(PRIOR))
    for spell in (lambda path: path.split("/")[1], lambda name: name.removesuffix(".png")):
        lab.save_rows([row | {"image": spell(row["image"])} for row in lab.rows()])
        assert accuracies(lab.results(PRIOR)) == expected
    shutil.copytree(lab.folder / "data/images", lab.folder / "data/masks")
    with pytest.raises(InputError, match=r"may be .*images/0000000\.png or .*masks"):
        lab.plan()


def test_where_keeps_only_its_rows_and_slices_break_accuracy_down(san):
    rows = [
        row | {"Lang": "zh" if n % 4 == 0 else "EN", "meta": {"kind": "ab"[n % 2]}}
        for n, row in enumerate(san.rows())
    ]
    san.save_rows(rows)
    san.add("data.where: {lang: en}\ndata.slices: [meta.kind]\nseeds: [0, 1]")
    results = san.results()
    predicted = {row["id"]: row["answer"] for row in results.predictions("san", seed=0).to_pylist()}
    tested = [row for row in rows if row["split"] == "test" and row["Lang"] == "EN"]
    assert predicted.keys() == {row["id"] for row in tested}
    for kind, score in results.records[0]["slices"]["meta.kind"].items():
        right = [
            predicted[row["id"]] == row["answer"] for row in tested if row["meta"]["kind"] == kind
        ]
        assert score == pytest.approx(100 * np.mean(right), abs=0.01)
    (table,) = (table for table in results.tables if table.title.endswith("by meta.kind"))
    assert [row[:3] for row in table.rows] == [["a", "san", "24"], ["b", "san", "48"]]
    assert "table where lang is en" in results.tables[0].title
    assert "accuracy[meta.kind=a]" in results.report.with_name("table.csv").read_text()
    with pytest.raises(InputError, match="no row is left where lang is de; lang has zh, EN"):
        san.plan("data.where={lang: de}")


def test_a_limit_samples_each_split_and_extracts_only_its_images(san):
    san.add("published: {source: Someone, scores: {table: {san: 50}}}")
    plan = san.compute("data.limit=5")
    split = plan.entries[0].cell.model.data.split
    assert [part.size for part in (split.train, *split.validation, split.test)] == [5, 5, 5]
    assert len(plan.entries[0].cell.model.data.images.files) <= 15
    larger = (
        san.plan("data.limit=9").entries[0].cell.model.data.split.test.select("id").read()["id"]
    )
    assert {*split.test.select("id").read()["id"].to_pylist()} < {*larger.to_pylist()}
    table = studies.Results.write(studies.gather_record(plan)).tables[0]
    assert "a sample of 5" in table.title and "Published" not in table.header


def test_shares_of_train_are_nested_and_share_validation_and_test(san):
    grid = "grid={data.train_share: [1, 0.5, 0.25]}"
    plan = san.compute(grid)
    splits = [entry.cell.model.data.split for entry in plan.entries]
    whole, half, quarter = (
        {*split.train.select("image").read()["image"].to_pylist()} for split in splits
    )
    assert quarter < half < whole and (len(quarter), len(half)) == (10, 20)
    assert len({part.select("id").key for s in splits for part in (s.test, *s.validation)}) == 2
    results = studies.report(san.study, set=[grid], workspace=san.workspace)
    assert all(summary.differences for summary in results.summaries[1:])
    assert vqalab.export(san.study, "best", san.folder / "b", set=[grid], workspace=san.workspace)
    sampled = san.plan(grid, "data.limit=40").entries
    assert len({entry.cell.model.data.split.train.size for entry in sampled}) == 3
    assert "by the amount of training data" in results.report.read_text()
