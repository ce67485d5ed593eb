"""A user's code counts by the bytes that ran, wherever its helpers lie."""

import os
import py_compile
import sys

import pytest

from tests.lab import computed

FAMILY = """
import pyarrow as pa
{imports}

from vqalab import Family, Stage


def answer_all(run, rows):
    {late}
    ids = rows.read()["id"]
    run.output.save_table("predictions", pa.table({{"id": ids, "answer": [WORD] * len(ids)}}))


class Constant(Family):
    def trained_stages(self):
        return ()

    def train(self, setup):
        return {{}}

    def predict(self, setup, trained, part):
        return Stage("predict", answer_all, {{"rows": part.select("id")}})
"""
# Each layout gives the family's file, how that gets WORD, and the file that defines WORD.
LAYOUTS = {
    "beside it": ("mine.py", "from wording import WORD", "wording.py"),
    "on Python's path": ("mine.py", "from wording import WORD", "lib/wording.py"),
    "in a package's __init__": ("mine.py", "import kit.other\nWORD = kit.WORD", "kit/__init__.py"),
    "in its own package": (
        "kit/mine.py",
        "import sys\nWORD = sys.modules['kit'].WORD",
        "kit/__init__.py",
    ),
    "in a namespace": (
        "mine.py",
        "from space.deep.wording import WORD",
        "lib/space/deep/wording.py",
    ),
    "by importlib": (
        "mine.py",
        "import importlib\nWORD = importlib.import_module('wording').WORD",
        "wording.py",
    ),
    "on a path that it adds": (
        "mine.py",
        "import sys\nsys.path.append(__file__[:-7] + 'far')\nfrom wording import WORD",
        "far/wording.py",
    ),
}


@pytest.fixture
def project(lab, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(lab.folder / "lib")])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    lab.study.write_text("data: {format: table, path: data/questions.jsonl}\n")
    return lab


def write(lab, name, text):
    (file := lab.folder / name).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def answers(results):
    variants = dict.fromkeys(record["variant"] for record in results.records)
    return [results.predictions(variant)["answer"][0].as_py() for variant in variants]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edit_of_a_helper_gives_the_new_result(project, layout):
    family, imports, helper = LAYOUTS[layout]
    write(project, family, FAMILY.format(imports=imports, late=""))
    write(project, "kit/other.py", "")
    project.add(f"model: {{family: '{family[:-3].replace('/', '.')}:Constant'}}")
    for word in ("yes", "red"):
        write(project, helper, f"WORD = '{word}'")
        assert answers(project.results()) == [word]
    assert not computed(project.compute())
    (code,) = project.plan().study.reader.user_code.values()
    carried = {str(path) for path in code.files()}
    assert helper.removeprefix("lib/").removeprefix("far/") in carried


@pytest.mark.parametrize("is_late", [False, True], ids=["at the top", "in a function"])
def test_bytecode_that_outlives_its_source_is_not_run(project, is_late):
    line = "from wording import WORD"
    imports, late = ("", line) if is_late else (line, "")
    write(project, "mine.py", FAMILY.format(imports=imports, late=late))
    project.add("model: {family: 'mine:Constant'}")
    helper = write(project, "lib/wording.py", "WORD = 'yes'")
    assert answers(project.results()) == ["yes"]
    py_compile.compile(helper)
    before = helper.stat()
    helper.write_text("WORD = 'red'")
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))  # `cp -p` does this too.
    assert answers(project.results()) == ["red"]


def test_two_families_that_share_a_helper_both_follow_it_on_ray(ray_running, project):
    imports = "import wording"
    for name in ("one", "two"):
        write(project, f"{name}.py", FAMILY.format(imports=imports, late="WORD = wording.WORD"))
    write(project, "lib/wording.py", "WORD = 'yes'")
    project.add("model: {family: 'one:Constant'}")
    assert answers(project.run()) == ["yes"]
    write(project, "lib/wording.py", "WORD = 'red'")
    project.add("variants: {two: {model.family: 'two:Constant'}, one: {}}")
    assert answers(project.run()) == ["red", "red"]


def test_two_modules_of_one_name_are_told_apart(project):
    for folder, word in (("", "yes"), ("base/", "red")):
        write(project, f"{folder}mine.py", FAMILY.format(imports=f"WORD = '{word}'", late=""))
    write(project, "base/base.yaml", "model: {family: 'mine:Constant'}")
    project.add("extends: base/base.yaml\nvariants: {a: {}, b: {model.family: 'mine:Constant'}}")
    assert answers(project.results()) == ["red", "yes"]


@pytest.mark.parametrize("package", ["space", "space.deep", "kit.deep"])
def test_a_function_may_import_from_a_folder_without_an_init(project, package):
    late = f"from {package} import wording; WORD = wording.WORD"
    write(project, "mine.py", FAMILY.format(imports="", late=late))
    write(project, "lib/kit/__init__.py", "")
    project.add("model: {family: 'mine:Constant'}")
    for word in ("yes", "red"):
        write(project, f"lib/{package.replace('.', '/')}/wording.py", f"WORD = '{word}'")
        assert answers(project.results()) == [word]
