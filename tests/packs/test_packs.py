import hashlib
import io
import json
import re
import shutil
import socket
import stat
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import vqalab
from tests.lab import SAN, STUDY, UMAE_STUDY, UNTUNED_STUDY, Lab, accuracies
from tests.report.test_ratings import page_data, write_ratings
from vqalab import InputError
from vqalab.api import studies
from vqalab.cli.main import app
from vqalab.store import pretrained
from vqalab.store.files import File

FAMILY = """\
from helpers.failing import fail

from vqalab import Stage
from vqalab.models.baselines.prior import Prior


class Broken(Prior):
    def predict(self, setup, trained, part):
        return Stage("predict", fail, {})


class Fine(Prior):
    pass
"""
FAILING = """\
import socket

from vqalab.errors import PermanentError


def fail(run):
    raise PermanentError(f"no {__file__} on {socket.gethostname()}")
"""
ROWS = f"""\
extends: base.yaml
name: data
variants:
  gvqa: {{label: backbone}}
  san: {{model: {SAN}}}
  fine: {{model: {{family: "mine:Fine"}}}}
  broken: {{model: {{family: "mine:Broken"}}}}
ensembles: {{both: {{members: [gvqa, san], combine: fitted}}}}
search: {{space: {{train.san.lr: [1e-3, 1e-2]}}, trials: 2}}
"""
OPTIONS = ("--set", "seeds=[0, 1]")


def command(*arguments, code=0):
    outcome = CliRunner().invoke(app, [*map(str, arguments), "--json"])
    assert outcome.exit_code == code, (outcome.output, outcome.exception)
    return json.loads(outcome.stdout)


def pack(lab, *options, code=0):
    file = lab.folder / "pack.zip"
    return command("pack", lab.study, file, "--workspace", lab.workspace, *options, code=code)


def pass_on(lab, folder, *options):
    """Pack the study and unpack it in `folder`, and then hide all else that its author has."""
    command("unpack", pack(lab, *options)["pack"], folder)
    lab.folder.rename(lab.folder.with_name("hidden"))
    return Lab(folder)


def redraw(colleague):
    return studies.report(colleague.study, workspace=colleague.folder / "results")


def texts_in(file):
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            content = archive.read(name)
            if name.endswith(".parquet"):
                content = str(pq.read_table(io.BytesIO(content)).to_pydict()).encode()
            yield f"{name} {content.decode(errors='replace')}"


@pytest.fixture
def author(fixtures, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "gpu7.example.edu")
    return Lab(shutil.copytree(fixtures, tmp_path / "alice's private_work"))


@pytest.fixture
def without_page(monkeypatch):
    monkeypatch.setattr(studies, "with_page", lambda results, _: results)


def test_a_colleague_redraws_the_table_from_the_pack_and_reruns_it_with_the_data(
    author, tmp_path, request
):
    (author.folder / "helpers").mkdir()
    (author.folder / "helpers/failing.py").write_text(FAILING)
    (author.folder / "mine.py").write_text(FAMILY)
    base = STUDY.replace("data/questions.jsonl", f'"{author.folder}/data/questions.jsonl"')
    (author.folder / "base.yaml").write_text(base)
    author.study.write_text(ROWS + "track: {mlflow: 'http://gpu7:5000'}")
    author.keep(OPTIONS[1])
    ours = studies.report(author.study, set=OPTIONS[1:], workspace=author.workspace)
    photos = ours.report.read_text().count('"/9j/')
    colleague = pass_on(author, tmp_path / "colleague", *OPTIONS)
    request.getfixturevalue("without_page")

    for text in texts_in(tmp_path / "hidden/pack.zip"):
        assert not re.findall(f"alice|private_work|gpu7|{tmp_path}", text), text[:200]
    assert not list(colleague.folder.rglob("*.safetensors"))
    theirs = redraw(colleague)
    assert theirs.tables == ours.tables and theirs.stages["computed"] == 0
    assert [failure["variant"] for failure in theirs.failures] == ["broken", "broken"]
    listed = json.loads((colleague.folder / "report/results.json").read_text())
    assert (colleague.folder / listed["report"]).read_text().count('"/9j/') == photos > 0
    answers = pq.read_table(colleague.folder / listed["results"][0]["predictions"])["answer"]
    assert answers == theirs.predictions("gvqa", seed=0)["answer"]

    (colleague.folder / "data").mkdir()
    for place, source in {"questions": "data", "backbone": "backbone", "vectors": "."}.items():
        assert f"`data/{place}" in (colleague.folder / "README.md").read_text()
        (colleague.folder / "data" / place).symlink_to(tmp_path / "hidden" / source)
    assert accuracies(colleague.results()) == accuracies(ours)
    results = colleague.folder / "results"
    with pytest.raises(InputError, match="without their models"):
        vqalab.run(colleague.study, workspace=results)
    with pytest.raises(InputError, match="without their models"):
        vqalab.export(colleague.study, "san", tmp_path / "bundle", workspace=results)


def test_a_generators_sweep_and_ratings_are_redrawn_without_its_backbone(
    author, tmp_path, monkeypatch, without_page
):
    monkeypatch.chdir(author.folder)
    author.study.write_text(UMAE_STUDY + "decode.qa-e: {strategy: top-k, k: [1, 5]}")
    author.keep()
    command("rate", "study.yaml", "--import", write_ratings(page_data(), "Ann"))
    ours = studies.report(author.study, workspace=author.workspace)
    assert ours.ratings and ours.sweeps
    assert redraw(pass_on(author, tmp_path / "colleague")).tables == ours.tables


def test_a_pack_knows_without_the_data_which_rows_depend_on_their_seed(
    author, tmp_path, monkeypatch, without_page
):
    monkeypatch.chdir(author.folder)
    author.study.write_text(UNTUNED_STUDY.replace("scenes: 90", "limit: 8, scenes: 30"))
    author.add("variants: {a: {}, b: {model.shots: 2}, c: {model.test_image: random}}")
    ours = author.keep()
    assert ["±" in row[2] for row in ours.tables[0].rows] == [True, False, False]
    assert redraw(pass_on(author, tmp_path / "colleague")).tables == ours.tables


def test_the_hubs_revisions_and_the_precision_are_pinned(
    author, tmp_path, monkeypatch, without_page
):
    commit, asked = "c0ffee" * 6 + "abcd", []

    def snapshot(repository, revision):
        asked.append(revision)
        return tmp_path / commit

    (author.folder / "backbone").rename(tmp_path / commit)
    monkeypatch.setattr(pretrained, "_snapshot", snapshot)
    kept = [line for line in STUDY.splitlines() if line.startswith(("data", "features", "train"))]
    author.study.write_text("\n".join([*kept, f"model: {SAN}", "resources: {gpus: 0}", ""]))
    author.add("features.backbone: someone/net.v1")
    ours = author.keep()
    colleague = pass_on(author, tmp_path / "colleague")
    asked.clear()
    assert redraw(colleague).tables == ours.tables and not asked

    (colleague.folder / "data").mkdir()
    (colleague.folder / "data/questions").symlink_to(tmp_path / "hidden/data")
    monkeypatch.setattr(studies, "local_precision", lambda use_gpu: "float16")
    assert colleague.plan().precision == "float32" and set(asked) == {commit}


@pytest.mark.parametrize("images", ["absolute", "embedded"])
def test_a_tables_images_stay_behind_however_it_names_them(author, tmp_path, without_page, images):
    rows = author.rows()
    (author.folder / "data/images").rename(author.folder / "my photos")
    for row in rows:
        file = author.folder / "my photos" / Path(row["image"]).name
        row["image"] = str(file) if images == "absolute" else file.read_bytes()
    pq.write_table(pa.Table.from_pylist(rows), author.folder / "data/all.parquet")
    author.study.write_text("data: {format: table, path: data/all.parquet}\nmodel: {family: prior}")
    ours = author.keep()
    colleague = pass_on(author, tmp_path / "colleague")
    assert redraw(colleague).tables == ours.tables
    for text in texts_in(tmp_path / "hidden/pack.zip"):
        assert not re.findall("alice|my photos|IHDR", text), text[:200]


def test_a_hubs_dataset_is_named_by_its_commit(author, tmp_path, monkeypatch, without_page):
    commit = "c0ffee" * 6 + "abcd"
    cached = shutil.move(author.folder / "data", author.folder / "snapshots" / commit)
    files = {"": {"questions.jsonl": File(str(cached / "questions.jsonl"))}}
    monkeypatch.setattr("vqalab.data.source.find_hub_files", lambda *_: (cached, files))
    author.study.write_text("data: {format: hub, path: someone/set}\nmodel: {family: prior}\n")
    author.add("grid: {data.train_share: [0.1, 1]}\nseeds: {least: 2, most: 4}")
    ours = author.keep()
    colleague = pass_on(author, tmp_path / "colleague")
    assert f"path: someone/set@{commit}" in (colleague.folder / "settings.yaml").read_text()
    assert redraw(colleague).tables == ours.tables


def test_what_cannot_be_packed_is_refused(author, without_page):
    code = f"from vqalab.models.baselines.prior import Prior\n# {author.folder}/notes\n"
    (author.folder / "mine.py").write_text(code + "class Mine(Prior): ...")
    author.study.write_text("data: {format: shapes, scenes: 20}\nmodel: {family: 'mine:Mine'}")
    author.add("\nvariants: {mine: {label: 'as at http://gpu9.example.edu:8000/v1'}}")
    author.plan()
    assert "no run with these settings has finished" in pack(author, code=2)["error"]
    author.keep()
    assert f"mine.py would reveal {author.folder}" in pack(author, code=2)["error"]
    leaks = pack(author, "--keep-paths")["leaks"]
    assert leaks[1:] == ["settings.yaml would reveal http://gpu9.example.edu"]
    assert "already exists" in pack(author, code=2)["error"]


def write_zip(file, files, index=None, mode=stat.S_IFREG):
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        listed = {"format": 1, "vqalab": "0.4.0", "files": hashes} | (index or {})
        archive.writestr("pack.json", json.dumps(listed))
        for name, content in files.items():
            (entry := zipfile.ZipInfo(name)).external_attr = mode << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, 1)


def test_unpacking_writes_nothing_from_a_bad_zip_and_runs_no_code(tmp_path, monkeypatch):
    file, target = tmp_path / "pack.zip", tmp_path / "out"
    monkeypatch.setattr("vqalab.packs.archive._ALWAYS_UNPACKED_BYTES", 10**6)

    def refusal(*contents, **options):
        if contents:
            write_zip(file, *contents, **options)
        error = command("unpack", file, target, code=2)["error"]
        assert list(tmp_path.iterdir()) in ([], [file])
        return error

    assert "no such file" in refusal()
    for name in ("../x.py", f"{tmp_path}/x.py", "results/../../x", "results\\..\\x.py", "C:x.py"):
        assert "no pack holds" in refusal({name: b""})
    for name in (".envrc", "results/x.pyc", "report/x.so", "Makefile", "\x1b[2Jx.py"):
        assert "no pack holds" in refusal({name: b""})
    assert "no pack holds" in refusal({"results/link": b".."}, mode=stat.S_IFLNK)
    assert "for a file and for a folder" in refusal({"results/a": b"", "results/a/b": b""})
    assert "would expand" in refusal({"results/zeros": bytes(10**7)})
    assert "not those that" in refusal({"extra.py": b""}, {"files": {}})
    assert "has changed" in refusal({"study.yaml": b""}, {"files": {"study.yaml": "0"}})
    assert "upgrade" in refusal({}, {"format": 2})
    file.write_bytes(file.read_bytes()[:-30])
    assert "damaged, or not a zip" in refusal()
    zipfile.ZipFile(file, "w").close()
    assert "not a zip that `vqalab pack` wrote" in refusal()

    write_zip(file, {"mine.py": b"raise SystemExit(9)", "study.yaml": b"model: {family: 'mine:X'}"})
    assert command("unpack", file, target)["code"] == ["mine.py"]
    assert "already exists" in command("unpack", file, target, code=2)["error"]


def test_rows_from_elsewhere_are_packed_without_their_files(lab, bundles):
    shutil.copytree(bundles / "san", lab.folder / "san")
    answers = {row["id"]: "yes" for row in lab.rows() if row["split"] == "test"}
    (lab.folder / "a.json").write_text(json.dumps(answers))
    (lab.folder / "other.yaml").write_text(f"{STUDY}variants: {{theirs: {{model: {SAN}}}}}")
    lab.add(f"""\
variants:
  theirs: {{study: other.yaml}}
  further: {{model: {SAN}, model.start_from: san}}
  shipped: {{model: {{family: bundle, path: san}}}}
  files: {{model: {{family: predictions, file: a.json}}}}
""")
    lab.keep()
    assert not pack(lab)["leaks"]  # Packing checks that the pack alone gives the same numbers.
