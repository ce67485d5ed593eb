from collections import Counter
from pathlib import Path

import pytest
import torch

from tests.lab import accuracies, computed, trained, weights
from vqalab import InputError

FAMILY = """
import pyarrow as pa
from vocabulary import WORD

from vqalab.models.family import Family
from vqalab.store.stage import Stage


def answer_all(run, rows):
    ids = rows.read()["id"]
    run.output.save_table("predictions", pa.table({"id": ids, "answer": [WORD] * len(ids)}))


class Constant(Family):
    def trained_stages(self):
        return ()

    def train(self, setup):
        return {}

    def predict(self, setup, trained, part):
        return Stage("predict", answer_all, {"rows": part.select("id")})
"""


def manual_example(number):
    """Return the code of the manual's example with this number, counting from 1."""
    manual = (Path(__file__).parents[2] / "docs" / "own-family.md").read_text(encoding="utf-8")
    return manual.split("```python")[number].split("```")[0]


def test_a_users_family_runs_on_ray_and_is_keyed_by_its_source(ray_running, lab):
    (lab.folder / "constant.py").write_text(FAMILY)
    lab.add("variants: {mine: {model: {family: 'constant:Constant'}}}")
    answers = [row["answer"] for row in lab.rows() if row["split"] == "test"]
    for word in ("yes", "red"):
        (lab.folder / "vocabulary.py").write_text(f"WORD = '{word}'")
        expected = 100 * answers.count(word) / len(answers)
        assert accuracies(lab.run())["mine", 0] == pytest.approx(expected, abs=0.01)
    assert lab.run().stages["computed"] == 0


def test_the_manuals_example_runs(lab):
    (lab.folder / "my_module.py").write_text(manual_example(2))
    lab.add("variants: {Prior: {model: {family: 'my_module:Prior'}}}")
    results = lab.results("grid.model.rank=[0, 1]")
    ranked = Counter(row["answer"] for row in lab.rows()[:320]).most_common()
    assert results.table["model.rank"].to_pylist() == [0, 0, 1, 1]
    for rank in (0, 1):
        predictions = results.predictions("Prior", grid={"model.rank": rank})
        assert set(predictions["answer"].to_pylist()) == {ranked[rank][0]}


def test_the_manuals_network_runs_on_ray_and_its_switch_is_an_ablation(ray_running, lab):
    lab.write_manuals_film()
    results = lab.run()
    assert not results.failures and len(set(accuracies(results).values())) > 1
    assert "attention" in results.predictions("film").column_names
    assert "attention" not in results.predictions("no-attention").column_names


EVERY_DOCUMENTED_INPUT = """
import torch
from torch import nn

from vqalab.models.classifier_family import ClassifierFamily
from vqalab.models.family import Family
from vqalab.models.layers import LastState
from vqalab.models.losses import Output
from vqalab.settings import PathOrHubName

assert issubclass(ClassifierFamily, Family)


class Reader(ClassifierFamily):
    word_vectors: PathOrHubName

    def network(self, shape):
        return ReaderNetwork(shape)


class ReaderNetwork(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.embed = nn.Embedding(shape.words, shape.vector_width, padding_idx=0)
        self.lstm = LastState(shape.vector_width, 4)
        self.classify = nn.Linear(8 + shape.channels, shape.answers)

    def read(self, batch, form):
        words, lengths = batch.words(form)
        return self.lstm.read(self.embed(words) + batch.word_vectors(form), lengths)

    def forward(self, batch):
        question = torch.cat([self.read(batch, "full"), self.read(batch, "main")], 1)
        regions = batch.regions.features[batch.regions.of_question]
        hidden = batch.drop(torch.cat([question, regions.mean(1)], 1))
        return Output(self.classify(hidden), question, hidden, regions.mean(2).softmax(1))
"""


@pytest.mark.parametrize("debias", ["rubi", "lmh"])
def test_a_family_can_import_from_the_defining_modules_and_read_every_input(lab, debias):
    (lab.folder / "reader.py").write_text(EVERY_DOCUMENTED_INPUT)
    model = f"{{family: 'reader:Reader', word_vectors: vectors.txt, debias: {debias}}}"
    lab.add(f"variants: {{reader: {{model: {model}}}}}")
    results = lab.results()
    assert not results.failures and "attention" in results.predictions("reader").column_names


def test_a_class_that_is_no_family_is_refused(lab):
    (lab.folder / "plain.py").write_text("class Plain: ...")
    lab.add("variants: {mine: {model: {family: 'plain:Plain'}}}")
    with pytest.raises(InputError, match=r"not a subclass of vqalab\.Family"):
        lab.plan()


def test_an_error_in_a_users_module_names_its_line(lab):
    (lab.folder / "broken.py").write_text("\n1 / 0")
    lab.add("variants: {mine: {model: {family: 'broken:Family'}}}")
    with pytest.raises(InputError, match=r"line 10: .*ZeroDivisionError.*broken\.py, line 2"):
        lab.plan()


NETWORK = """
from torch import nn

from vqalab.models.classifier_family import ClassifierFamily
from vqalab.settings import PathOrHubName


class Bag(ClassifierFamily):
    word_vectors: PathOrHubName | None = None
    norm: str = "none"

    def sees(self):
        return False

    def network(self, shape):
        return BagNetwork(self, shape)


class BagNetwork(nn.Module):
    def __init__(self, settings, shape):
        super().__init__()
        self.embed, self.settings = nn.Embedding(shape.words, 12, padding_idx=0), settings
        self.norm = nn.BatchNorm1d(12) if settings.norm == "layer" else nn.Identity()
        self.classify = nn.Linear(12, shape.answers)

    def forward(self, batch):
        if self.settings.word_vectors:
            question = batch.word_vectors("full").sum(1)
        else:
            question = self.embed(batch.words("full")[0]).sum(1)
        if self.settings.norm == "by hand" and self.training:
            question = question - question.mean(0)
        return self.classify(self.norm(question))
"""


@pytest.fixture
def bag(lab):
    (lab.folder / "bag.py").write_text(NETWORK)
    lab.study.write_text(
        "data: {format: table, path: data/questions.jsonl}\nmodel: {family: 'bag:Bag'}\n"
        "train: {epochs: 2, batch_size: 32, lr: 0.1, optimizer: sgd, precision: float32}\n"
    )
    return lab


def test_a_users_network_sees_its_word_vectors_setting_but_its_key_no_path(bag):
    plan = bag.compute("variants={learned: {}, given: {model.word_vectors: vectors.txt}}")
    learned, given = (weights(trained(plan, "network", cell)) for cell in (0, 1))
    assert not learned["embed.weight"].equal(given["embed.weight"])
    (bag.folder / "vectors.txt").rename(bag.folder / "moved.txt")
    assert not computed(bag.compute("model.word_vectors=moved.txt"))


@pytest.mark.parametrize("norm", ["none", "layer", "by hand"])
def test_dividing_a_batch_never_changes_a_users_model(ray_running, bag, norm):
    bag.add(f"model.norm: {norm}")
    whole, divided = trained(bag.compute(), "network"), bag.twin()
    workers = ["resources.workers=2"] if norm == "layer" else []
    results = divided.run("resources={gradient_accumulation: 4, gpus: 0}", *workers)
    torch.testing.assert_close(weights(trained(divided.plan(), "network")), weights(whole))
    assert any("batches stayed whole" in note for note in results.notes) == (norm != "none")


def test_a_file_that_a_stage_reads_counts_by_its_content(lab):
    (lab.folder / "fixed.py").write_text(manual_example(3))
    lab.add("variants: {fixed: {model: {family: 'fixed:Fixed', file: answer.txt}}}")
    for word in ("yes", "red"):
        (lab.folder / "answer.txt").write_text(word)
        assert set(lab.results().predictions("fixed")["answer"].to_pylist()) == {word}
