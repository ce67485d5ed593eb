import shutil

import pytest
from PIL import Image

from tests.lab import SAN, computed
from vqalab import InputError

TABLE = "format: table, path: data/questions.jsonl"


@pytest.fixture
def test_only(lab):
    """Write a test-only table whose images are smaller copies of four that the lab's trains on."""
    rows, lines = lab.rows(), ["image,question,answer"]
    for number in range(4):
        old, new = f"images/{number:07}.png", f"COCO_val2014_{number:012}.jpg"
        shutil.move(lab.folder / "data" / old, lab.folder / "data" / new)
        rows = [row | {"image": new} if row["image"] == old else row for row in rows]
        Image.open(lab.folder / "data" / new).resize((99, 99)).save(lab.folder / new[13:])
        lines.append(f"{new[13:]},What is it?,star")
    lab.save_rows(rows)
    (lab.folder / "other.csv").write_text("\n".join(lines))
    return f"format: table, path: {lab.folder / 'other.csv'}, use: test"


def test_a_resized_copy_of_a_coco_image_is_the_same_image(lab, test_only):
    """A mix drops training images that another dataset tests on, and says how many.

    The family here knows nothing of mixes.
    """
    table = TABLE.replace("data/", f"{lab.folder}/data/")
    mix = f"data={{a: {{{table}, upsample: 2}}, b: {{{test_only}}}}}"
    results = lab.results(mix, f"model={SAN}")
    assert lab.plan(mix).entries[0].cell.model.data.split.train.size == 2 * (320 - 32)
    assert any("32 of train and validation are on photos" in note for note in results.notes)
    assert [(r["dataset"], r["split"], r["counts"]["questions"]) for r in results.records] == [
        ("a", "test", 96),
        ("a", "val", 64),
        ("b", "test", 4),
    ]
    assert not computed(lab.compute(mix.replace("{a:", "{renamed:"), f"model={SAN}"))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (f"{{{TABLE}, upsample: 2}}", "data.upsample: unknown key"),
        (f"{{a: {{{TABLE}, use: test}}}}", "one dataset must be trained on"),
        (f"{{a: {{{TABLE}}}, b: {{{TABLE}, use: test, like: c}}}}", "data.b.like: not a trained"),
        (f"{{a: {{{TABLE}, upsampel: 2}}}}", "did you mean 'upsample'"),
        ("{a: {format: table, path: nowhere.csv}}", "data.a.path: .*does not exist"),
    ],
)
def test_a_wrong_mix_names_its_key(lab, data, message):
    lab.add(f"variants.mix.data: {data}")
    with pytest.raises(InputError, match=message):
        lab.plan()
