import numpy as np
import pytest
import torch

from tests.lab import SAN, accuracies, computed, trained, weights
from vqalab import InputError
from vqalab.data.text import words
from vqalab.data.tokens import Tokens
from vqalab.models.classifier.grammar import absent_concepts, asked_about, visible_concepts
from vqalab.models.gvqa.objectives import ConceptLabels
from vqalab.models.layers import large_tanh
from vqalab.store.work_item import WorkItem


@pytest.mark.parametrize(
    ("question", "concept"),
    [
        ("Is the cone green?", "green"),
        ("Is the person wearing shorts?", "shorts"),
        ("Is there a red boat in this picture?", "red boat"),
        ("Does the photo show a fire hydrant?", "fire hydrant"),
        ("Is the child crying?", "crying"),
        ("Is it?", ""),
    ],
)
def test_the_extractor_takes_the_last_noun_phrase_or_adjective(question, concept):
    tokens = words(question)
    assert " ".join(tokens[position] for position in asked_about(tokens)) == concept


@pytest.mark.parametrize(
    ("question", "answer", "concepts"),
    [
        ("What color is the dog?", "white", {"dog", "white"}),
        ("Is the cone green?", "yes", {"cone", "green"}),
        ("Is the cone green?", "no", {"cone"}),
        ("Does the picture show a cat?", "no", set()),
        ("How many dogs are there?", "two", {"dog", "2"}),
        ("How many dogs are there?", "0", {"0"}),
        ("What is the man doing?", "skiing", {"man", "skiing"}),
    ],
)
def test_mined_concepts_are_those_shown_to_be_in_the_image(question, answer, concepts):
    assert visible_concepts(words(question), words(answer)) == concepts


@pytest.mark.parametrize(
    ("question", "answer", "concepts"),
    [
        ("Is the cone green?", "no", {"green"}),
        ("Is the cone green?", "yes", set()),
        ("Is there a red boat?", "no", set()),
        ("How many dogs are there?", "0", {"dog"}),
    ],
)
def test_a_concept_is_denied_only_where_the_answer_leaves_no_doubt(question, answer, concepts):
    assert absent_concepts(words(question), words(answer)) == concepts


def test_q_main_drops_the_longest_prefix():
    tokens = Tokens.of(["What color is the dog?", "Should we go?", "What is this?"])
    mains = [" ".join(tokens.words[n] for n in tokens.main[row]) for row in range(3)]
    assert mains == ["dog", "should we go", ""]


def test_negatives_are_the_denied_concepts_and_the_pools_with_a_positive(lab):
    plan = lab.compute()
    vcc = plan.entries[0].cell.model.trained["vcc"]
    arguments = WorkItem.of(vcc, workspace=plan.workspace).arguments
    labels = ConceptLabels.load(arguments["train"], arguments["clusters"], "cpu")
    pools, rows = arguments["clusters"].array("pool-of-concept"), np.arange(256)
    targets, mask = labels[rows]
    for row in rows:
        positives = labels.positives[row]
        assert targets[row].nonzero()[:, 0].tolist() == positives
        expected = np.isin(pools, pools[positives])
        expected[labels.denied[row]] = True
        assert mask[row].bool().tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("switch", "retrained"),
    [
        ("model.question=full", {"vcc", "ap", "vv"}),
        ("model.concept_extractor=lstm", {"vv"}),
        ("model.cluster_predictor=lstm", {"ap"}),
        ("model.vcc_loss=false", {"vcc"}),
        ("model.fusion=sum", {"ap", "vv"}),
        ("model.clusters=5", {"acp", "vcc", "ap", "vv"}),
        ("model.clustering=agglomerative", {"acp", "vcc", "ap", "vv"}),
        ("train.vv.lr=0.002", {"vv"}),
        ("train.questions_per_image=1", {"vcc", "ap", "vv"}),
    ],
)
def test_each_switch_retrains_only_its_networks_and_changes_confidences(lab, switch, retrained):
    before = lab.results().predictions("gvqa")
    plan = lab.compute(switch)
    assert computed(plan).keys() & {"classifier", "acp", "vcc", "ap", "vv"} == retrained
    assert lab.results(switch).predictions("gvqa")["confidence"] != before["confidence"]


def test_predictions_keep_every_networks_output_and_follow_the_predicted_route(lab):
    predictions = lab.results("train.classifier.epochs=8").predictions("gvqa").to_pylist()
    assert {row["route"] for row in predictions} == {"yes/no", "other"}
    for row in predictions:
        binary = row["yes_no_probability"] > 0.5
        assert (row["route"] == "yes/no") == binary == (row["answer"] in ("yes", "no"))
        assert (row["cluster"] is None) == binary == (row["extracted_concept"] is not None)
        assert row["answer"] == row["top_answers"][0]
        assert row["confidence"] == row["top_confidences"][0]
        assert sum(row["attention"]) == pytest.approx(1, abs=0.01) and len(row["concepts"]) == 5


def test_the_table_reports_the_best_epoch_and_not_the_last(lab):
    overrides = (f"model={SAN}", "train.epochs=12", "train.lr=0.1", "train.schedule=constant")
    facts = trained(lab.compute(*overrides), "san").facts
    scores = [epoch["score"] for epoch in facts["curve"]]
    assert scores[-1] < max(scores)
    assert accuracies(lab.results(*overrides), "val")["san", 0] == pytest.approx(
        max(scores), abs=0.01
    )


def test_nothing_is_fitted_on_validation_or_test(lab):
    lab.add(f"variants: {{gvqa: {{}}, san: {{model: {SAN}}}}}")
    before = lab.compute("train.epochs=1")
    strange = {"question": "What is the purple zebra eating?", "answer": "hay"}
    lab.save_rows([row if row["split"] == "train" else row | strange for row in lab.rows()])
    after = lab.compute("train.epochs=1")
    assert not computed(after).keys() & {"answers", "concepts", "clusters"}
    for cell, name in [(0, "classifier"), (0, "acp"), (0, "vcc"), (0, "ap"), (0, "vv"), (1, "san")]:
        old, new = trained(before, name, cell), trained(after, name, cell)
        assert old != new
        torch.testing.assert_close(weights(old), weights(new), rtol=0, atol=0)


def test_data_without_yes_no_questions_works_and_says_so(lab):
    lab.save_rows([row for row in lab.rows() if row["answer"] not in ("yes", "no")])
    results = lab.results("model.clusters=50")
    assert "accuracy_yes_no" not in results.records[0]["metrics"]
    assert any("vv: train has no question for it" in note for note in results.notes)
    assert any("50 were asked for" in note for note in results.notes)


def test_data_with_only_yes_no_questions_is_refused(lab):
    lab.save_rows([row for row in lab.rows() if row["answer"] in ("yes", "no")])
    with pytest.raises(InputError, match="train has none"):
        lab.plan()


def test_the_fast_tanh_equals_torchs():
    values = torch.linspace(-9, 9, 600).view(2, 3, 100).requires_grad_()
    fast, plain = large_tanh(values), torch.tanh(values)
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), values) for out in (fast, plain)))
