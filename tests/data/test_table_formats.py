"""Tests of the hub's layouts, and of the datasets that are read as tables."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import datasets
import pytest
from PIL import Image

import vqalab
from tests.data.test_shards import PRIOR, write_shards
from vqalab import InputError

COMMIT = "c" * 40
CARD = """---
configs:
- config_name: first
  data_files: [{split: train, path: data/train-*}, {split: test, path: data/validation-*}]
- config_name: second
  data_files: [{split: test, path: data/test-*}]
---
"""


def split_sizes(questions):
    splits = questions["split"].to_pylist()
    return {split: splits.count(split) for split in splits}


@pytest.fixture
def hub_folder(lab):
    """Return a folder of shards with a dataset card that names two configurations."""
    write_shards(lab)
    (lab.folder / "shards" / "README.md").write_text(CARD)
    return lab.folder / "shards"


def test_a_cards_configs_say_which_files_are_read(hub_folder):
    with pytest.raises(InputError, match="choose with `config` among first, second"):
        vqalab.read("hub", hub_folder)
    assert split_sizes(vqalab.read("hub", hub_folder, config="first")) == {"train": 320, "test": 64}


def test_a_loading_script_never_runs(hub_folder):
    (hub_folder / "shards.py").write_text(f"open({str(hub_folder / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="scripts are no longer supported"):
        vqalab.read("hub", hub_folder)
    assert not (hub_folder / "ran").exists()


def test_a_dataset_is_fetched_by_name_and_revision_once(lab, hub_folder):
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            if self.path.startswith("/api/datasets/someone/set/revision/v1"):
                names = [str(file.relative_to(hub_folder)) for file in hub_folder.rglob("*.*")]
                files = [{"rfilename": name} for name in names]
                body = json.dumps({"id": "someone/set", "sha": COMMIT, "siblings": files}).encode()
            elif name := self.path.partition(f"/resolve/{COMMIT}/")[2]:
                body = (hub_folder / name).read_bytes()
            else:
                return self.send_error(404)
            self.send_response(200)
            headers = {
                "Content-Length": len(body),
                "ETag": abs(hash(body)),
                "X-Repo-Commit": COMMIT,
            }
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            return self.wfile.write(body if self.command == "GET" else b"")

        do_GET = do_HEAD

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Hub) as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        patch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        for name in ("HF_HOME", "VQALAB_CACHE"):
            patch.setenv(name, str(lab.folder / "cache"))
        options = ["--format", "hub", "--path", "someone/set@v1", "--config", "second", "--json"]
        first = lab.command("data", "check", *options)
        count = len(requests)
        again = lab.command("data", "check", *options)
        server.shutdown()
    assert json.loads(first.stdout)["splits"][0]["questions"] == 96, first.stderr
    assert again.stdout == first.stdout and len(requests) == count
    assert not any("train-" in path for path in requests)


def test_what_the_library_saves_is_read_with_its_class_names(tmp_path):
    features = {"image": datasets.Image(), "question": datasets.Value("string")}
    features["label"] = datasets.ClassLabel(names=["no", "yes"])
    columns = {"image": [Image.new("RGB", (4, 4))] * 2, "question": ["Is it?"] * 2, "label": [1, 0]}
    saved = datasets.Dataset.from_dict(columns, datasets.Features(features))
    datasets.DatasetDict(train=saved, validation=saved).save_to_disk(tmp_path / "saved")
    saved.to_parquet(tmp_path / "t.parquet")
    assert vqalab.read("hub", tmp_path / "saved", "val")["answer"].to_pylist() == ["yes", "no"]
    assert vqalab.read("table", tmp_path / "t.parquet")["answer"].to_pylist() == ["yes", "no"]


def test_an_image_folders_paths_start_at_each_splits_table(lab):
    for split in ("train", "test"):
        (folder := lab.folder / "set" / split).mkdir(parents=True)
        rows = [row for row in lab.rows() if row.pop("split") == split]
        for number, row in enumerate(rows):
            row["file_name"] = f"{number // 8}.png"
            (folder / row["file_name"]).write_bytes(
                (lab.folder / "data" / row.pop("image")).read_bytes()
            )
        (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    plan = lab.plan("data={format: hub, path: ./set}", PRIOR)
    assert len(plan.entries[0].cell.model.data.images.files) == 52


def test_llavas_turns_are_questions_and_its_lettered_lines_choices(tmp_path):
    texts = [
        "<image>\nWhich tree?\nA. oak\nB. elm\nAnswer with the option's letter from the given "
        "choices directly.",
        "B",
        "Is it tall?\nAnswer the question using a single word or phrase.",
        "Yes",
    ]
    turns = [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(texts)]
    (tmp_path / "t.json").write_text(
        json.dumps([{"id": 7, "image": "a.png", "conversations": turns}])
    )
    questions = vqalab.read("llava", tmp_path / "t.json").select(
        ["id", "question", "answer", "choices"]
    )
    assert [tuple(row.values()) for row in questions.to_pylist()] == [
        ("7-1", "Which tree?", "elm", ["oak", "elm"]),
        ("7-2", "Is it tall?", "yes", []),
    ]


def gqa(split, rows):
    content = {
        n: {"imageId": name[:-4], "question": q} | ({"answer": a} if a else {})
        for n, name, q, a in rows
    }
    return f"{split}_balanced_questions.json", content


def textvqa(split, rows):
    data = [
        {"question_id": n, "image_id": name[:-4], "question": q, "set_name": split}
        | ({"answers": [a] * 10} if a else {})
        for n, name, q, a in rows
    ]
    return f"TextVQA_0.5.1_{split}.json", {"dataset_type": split, "data": data}


def vizwiz(split, rows):
    return f"{split}.json", [
        {"image": name, "question": q} | ({"answers": [{"answer": a}] * 10} if a else {})
        for _, name, q, a in rows
    ]


@pytest.mark.parametrize(
    ("layout", "evaluator", "upload"),
    [
        (gqa, "exact", {"questionId": "50", "prediction": "red"}),
        (textvqa, "textvqa", {"question_id": 50, "answer": "red"}),
        (vizwiz, "vizwiz", {"image": "0000050.png", "answer": "red"}),
    ],
)
def test_each_format_has_its_evaluator_and_upload_file(lab, layout, evaluator, upload):
    for split, numbers in (("train", range(40)), ("val", range(40, 50)), ("test", range(50, 60))):
        answer = None if split == "test" else "red"
        rows = [(n, f"{n:07}.png", "What color?", answer) for n in numbers]
        name, content = layout(split, rows)
        (lab.folder / "data" / name).write_text(json.dumps(content))
    results = lab.results(f"data={{format: {layout.__name__}, path: data}}", PRIOR)
    assert results.records[0]["protocol"]["evaluator"] == evaluator
    assert results.records[0]["metrics"]["accuracy"] == 100
    assert json.loads(Path(results.leaderboard[0]["file"]).read_text())[0] == upload


def test_real_files_in_other_tools_layouts_are_read_whole(real_data):
    layouts = real_data / "layouts"
    hypotheses = vqalab.read("e-snli-ve", layouts / "esnlive")
    assert split_sizes(hypotheses) == {"val": 14339}
    assert min(hypotheses["correct_choice"].to_pylist()) == 0
    assert split_sizes(vqalab.read("vizwiz", layouts / "vizwiz")) == {"test": 8000}
    accounting = vqalab.read("hub", layouts / "hub_parquet" / "Accounting")
    assert split_sizes(accounting) == {"dev": 5, "val": 30}
    validation = vqalab.read("hub", layouts / "hub_parquet" / "Accounting", "validation")
    assert validation["answer"][0].as_py() == "$7"
    with pytest.raises(InputError, match="validation_Economics_14 has 2 images"):
        vqalab.read("hub", layouts / "hub_parquet" / "Economics")
    slake = vqalab.read(
        "table", real_data / "complete" / "slake", where={"q_lang": "en", "base_type": "vqa"}
    )
    assert split_sizes(slake) == {"train": 4336, "val": 898, "test": 913}
