import json

import pytest

from tests.lab import UMAE_STUDY, computed
from vqalab import InputError
from vqalab.data.objects import ImageNames, ObjectReader, import_objects
from vqalab.store.files import File, hashed
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Stage
from vqalab.store.workspace import Workspace

RECORDS = [
    {"image_id": 42, "objects": ["bus", "Bus", "tree"], "attributes": ["red", "red", ""]},
    {"image_id": "a/b.png", "objects": [], "attributes": []},
]
SPELLINGS = {
    "o.json": json.dumps(RECORDS),
    "o.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "keyed.json": json.dumps({"42": ["red bus", "tree"], "b.png": []}),
    "o.csv": "Image,Objects,Attributes\nCOCO_val2014_000000000042.jpg,bus|tree,red|\n./a/b.png,,",
    "o.tsv": "My objects\n\nimage_id\tobjects\n000042\tred bus, tree\na\\b.png\t\n",
}


def import_file(folder, name, text):
    (folder / name).write_text(text)
    arguments = {
        "file": hashed(File(str(folder / name)), None),
        "images": ImageNames({"first": ["42"], "second": ["a/b.png"]}),
    }
    context = PlanContext(Workspace.open(folder / "workspace"))
    artefact = context.compute(Stage("import", import_objects, arguments))
    return ObjectReader([artefact]).of(["first", "second"])


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_objects(tmp_path, name):
    assert import_file(tmp_path, name, SPELLINGS[name]) == [["red bus", "tree"], []]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,objects\n42,bus", "no record of 1 images: a/b.png"),
        ("image,objects,attributes\n42,bus|tree,red", "line 2: 2 objects but 1 attributes"),
        ("image,objects\n42,bus\n42,tree", "line 3: image 42 has an earlier record"),
        ("image,objects\n42,17|203", "line 2: the objects are class numbers"),
        ("image,things\n42,bus", "no header row"),
    ],
)
def test_a_bad_file_names_its_record(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        import_file(tmp_path, "o.csv", text)


def test_editing_a_test_images_objects_retrains_nothing(lab):
    """An edited file recomputes exactly the stages that depend on the edit."""
    lab.study.write_text(UMAE_STUDY + "model.objects: {file: o.csv}")
    data = f"data={{format: table, path: {lab.folder}/data/questions.jsonl}}"
    for last in ("star", "circle"):
        lines = (f"{n:07}.png,{last if n == 59 else 'star'}" for n in range(60))
        (lab.folder / "o.csv").write_text("\n".join(["image,objects", *lines]))
        plan = lab.compute(data, "decode={}")
    assert computed(plan) == {"import-objects": 3, "q-a": 1, "score": 1}
