"""Studies on datasets with choices, explanations and unlabelled splits."""

import json
import shutil
from pathlib import Path

import pytest

import vqalab
from tests.lab import SAN, computed

PARROT = """
import pyarrow as pa

from vqalab.models.family import Family
from vqalab.store.stage import Stage


def say(run, rows):
    ids = rows.read()["id"]
    said = {"answer": ["yes"] * len(ids), "explanation": ["there is a red star"] * len(ids)}
    run.output.save_table("predictions", pa.table({"id": ids, **said}))


class Parrot(Family):
    def trained_stages(self):
        return ()

    def explains(self):
        return True

    def train(self, setup):
        return {}

    def predict(self, setup, trained, part):
        return Stage("predict", say, {"rows": part.select("id")})
"""


@pytest.fixture
def parrot(lab):
    (lab.folder / "parrot.py").write_text(PARROT)
    lab.add(
        "variants: {parrot: {model: {family: 'parrot:Parrot'}, data: {format: shapes, scenes: 60}}}"
    )
    return lab


def test_a_missing_java_is_reported_before_any_work(parrot, without_java):
    """Otherwise scoring would crash only after the training."""
    with pytest.raises(
        vqalab.InputError, match=r"meteor: needs Java .*\n.*\n.*vqalab data fetch spice"
    ):
        parrot.run()
    assert not (parrot.workspace / "stages" / "predict").exists()


def test_saved_explanations_are_rescored_without_predicting_again(parrot):
    parrot.add("score: {metrics: [rouge_l], tokenizer: none}")
    first = parrot.results()
    assert first.records[0]["metrics"]["rouge_l"] > 50 and "ROUGE-L" in repr(first)
    assert computed(parrot.compute("score.metrics=[bleu]")) == {"score": 2}


def test_aokvqa_is_scored_by_its_own_rules_and_written_for_its_leaderboard(lab, real_data):
    folder = Path(
        shutil.copytree(
            real_data / "mini" / "aokvqa", lab.folder / "aokvqa", copy_function=shutil.copyfile
        )
    )
    folder.chmod(0o755)
    val = json.loads((folder / "aokvqa_v1p0_val.json").read_text())
    kept = ("image_id", "question", "choices", "difficult_direct_answer")
    test = [{key: r[key] for key in kept} | {"question_id": f"t{r['question_id']}"} for r in val]
    (folder / "aokvqa_v1p0_test.json").write_text(json.dumps(test))
    glove = real_data / "glove" / "glove.6B.50d.txt"
    lab.add(f"score.word_vectors: {glove}")
    data = f"data={{format: aokvqa, path: {folder}, images: {real_data / 'mini' / 'coco'}}}"
    results = lab.results(data, f"model={SAN}")

    # The unlabelled questions are val's, so the leaderboard's file must score as the study did.
    entries = json.loads(Path(results.leaderboard[0]["file"]).read_text())
    assert all(entries[r["question_id"]]["multiple_choice"] in r["choices"] for r in test)
    (lab.folder / "val.json").write_text(
        json.dumps({id[1:]: entry for id, entry in entries.items()})
    )
    assert (
        vqalab.score(lab.folder / "val.json", "aokvqa", folder, "val").metrics
        == results.records[0]["metrics"]
    )

    shutil.copyfile(
        real_data / "full/aokvqa/aokvqa_v1p0_test.json", folder / "aokvqa_v1p0_test.json"
    )
    without_images = lab.results(data, f"model={SAN}")
    assert not without_images.leaderboard and "images were not found" in " ".join(
        without_images.notes
    )


def test_a_tables_unlabelled_test_split_is_answered_and_val_is_scored(lab):
    lab.save_rows([row | {"answer": None} if row["split"] == "test" else row for row in lab.rows()])
    results = lab.results(f"model={SAN}")
    answered = json.loads(Path(results.leaderboard[0]["file"]).read_text())
    assert [r["question_id"] for r in answered] == [row["id"] for row in lab.rows()[384:]]
    assert results.records[0]["counts"]["questions"] == 64
