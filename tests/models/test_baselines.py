from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import vqalab
from tests.lab import accuracies, computed, trained, weights, write_regions
from vqalab import InputError
from vqalab.data.question_types import question_type_of
from vqalab.data.text import words
from vqalab.models.baselines.mcb import CountSketch
from vqalab.models.classifier.grammar import layout
from vqalab.models.classifier.objectives import AnswerObjective
from vqalab.models.classifier.stored import StoredQuestions
from vqalab.models.losses import LearnedMixin, Output, Rubi
from vqalab.store.stage import open_inputs

UPDN = "{family: updn, word_vectors: vectors.txt, sizes: {hidden: 8}}"
MODELS = {
    "prior": "{family: prior}",
    "inverted": "{family: prior, inverted: true}",
    "lstm-q": "{family: d-lstm, image: false, sizes: {embedding: 8, lstm: 8, hidden: 8}}",
    "lstm-qi": "{family: d-lstm, debias: rubi, sizes: {embedding: 8, lstm: 8, hidden: 8}}",
    "nmn": "{family: nmn, debias: lmh, sizes: {embedding: 8, lstm: 8, find: 8, hidden: 8}}",
    "mcb": "{family: mcb, word_vectors: vectors.txt, "
    "sizes: {embedding: 8, lstm: 8, sketch: 32, attention: 8}}",
    "updn": UPDN,
    "san": "{family: san, loss: binary, debias: lmh, sizes: {embedding: 8, hidden: 8}}",
}


def variants(*names):
    return "variants:" + "".join(f"\n  {name}: {{model: {MODELS[name]}}}" for name in names)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_every_baseline_is_ensembled_and_served_with_its_saved_answers(lab, precision):
    lab.add(f"{variants(*MODELS)}\nensembles: {{all: {{members: [{', '.join(MODELS)}]}}}}")
    lab.add(f"train.precision: {precision}")
    results = lab.results()
    model = vqalab.load(vqalab.export(lab.study, "all", lab.folder / "b", workspace=lab.workspace))
    saved = {
        name: {row["id"]: row for row in results.predictions(name).to_pylist()} for name in MODELS
    }
    for row in lab.rows()[-8:]:
        for member in model.ask(lab.folder / "data" / row["image"], row["question"])["members"]:
            expected = saved[member["name"]][row["id"]]
            assert member["confidence"] == pytest.approx(expected["confidence"], abs=0.02), member
            assert member["answer"] == expected["answer"] or precision == "bfloat16"
    assert len(accuracies(results)) == len(MODELS) + 1


def test_the_priors_answer_by_trains_counts_and_need_no_images(lab):
    lab.add(variants("prior", "inverted"))
    assert "features" not in computed(lab.compute())
    results, rows = lab.results(), {row["id"]: row for row in lab.rows()}
    counts = Counter((question_type_of(r["question"]), r["answer"]) for r in lab.rows()[:320])
    for predicted in results.predictions("prior").to_pylist():
        kind = question_type_of(rows[predicted["id"]]["question"])
        most = max(count for (other, _), count in counts.items() if other == kind)
        assert counts[kind, predicted["answer"]] == most


def test_the_inverted_prior_gets_yes_and_no_right_where_train_has_only_the_other(lab):
    rows = lab.rows()
    for row in rows:
        if row["answer"] in ("yes", "no"):
            is_yes = row["question"].startswith("Is") == (row["split"] == "train")
            row["answer"] = "yes" if is_yes else "no"
    lab.save_rows(rows)
    lab.add(variants("prior", "inverted"))
    tested = [record for record in lab.results().records if record["split"] == "test"]
    assert [record["metrics"]["accuracy_yes_no"] for record in tested] == [0, 100]


def test_the_product_of_spectra_is_the_sketch_of_the_outer_product():
    torch.manual_seed(0)
    first, second, x, y = CountSketch(5, 7), CountSketch(4, 7), torch.randn(5), torch.randn(4)
    expected = torch.zeros(7)
    for i, j in np.ndindex(5, 4):
        place = (first.places[i] + second.places[j]) % 7
        expected[place] += first.signs[i] * x[i] * second.signs[j] * y[j]
    torch.testing.assert_close(first.invert(first(x) * second(y)), expected)


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What color is the cat?", ["what", "color", "cat", ""]),
        ("Is there a red ball?", ["is", "there", "red", "ball"]),
        ("How many dogs are on the grass?", ["how", "many", "dogs", ""]),
        ("Why?", ["why", "", "", ""]),
    ],
)
def test_a_layout_has_the_opening_words_and_the_words_to_find(question, expected):
    assert layout(words(question)) == expected


def test_rubi_sends_no_gradient_to_the_question_and_leaves_closed_answers_closed():
    question, logits = torch.randn(3, 4, requires_grad=True), torch.randn(3, 5, requires_grad=True)
    output = Output(logits.masked_fill(torch.arange(5) > 2, -torch.inf), question)
    head = Rubi(output)
    head(output, partial(functional.cross_entropy, target=torch.tensor([0, 1, 2]))).backward()
    assert question.grad is None and logits.grad[:, :3].all() and not logits.grad[:, 3:].any()
    assert all(weight.grad.isfinite().all() for weight in head.parameters())


def test_lmh_is_the_papers_product_of_experts_for_each_answer():
    torch.manual_seed(0)
    output = Output(torch.randn(3, 5), hidden=torch.randn(3, 4))
    prior, targets = torch.rand(2, 3, 5)
    head = LearnedMixin(output, binary=True)
    gate = functional.softplus(head.gate(output.hidden))[:, :, None]
    bias = (torch.stack([prior, 1 - prior], 2) + torch.tensor(-1.0).sigmoid()) ** gate
    mixed = torch.stack([output.logits.sigmoid(), (-output.logits).sigmoid()], 2) * bias
    mixed, bias = (odds / odds.sum(2, keepdim=True) for odds in (mixed, bias))
    expected = -(torch.stack([targets, 1 - targets], 2) * mixed.log()).sum((1, 2))
    expected -= 0.36 * (bias * bias.log()).sum(2).mean(1)

    def criterion(logits):
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)

    torch.testing.assert_close(head(output, criterion, prior), expected)


def test_soft_targets_are_vqa_accuracies_and_priors_their_means_by_type(lab):
    rows = lab.rows()
    for row in rows:
        row["answers"] = [row.pop("answer")] * 7 + ["maybe"] * 2 + ["unheard of"]
    lab.save_rows(rows)
    lab.add(f"variants: {{updn: {{model: {UPDN}}}}}")
    plan = lab.compute()
    inputs = open_inputs(
        plan.entries[0].cell.model.trained["updn"].arguments["train"], plan.workspace
    )
    objective = AnswerObjective(StoredQuestions(inputs, "cpu"), ["yes", "maybe"], loss="binary")
    is_yes = np.array([row["answers"][0] == "yes" for row in rows[:320]])
    targets = objective._target_matrix.toarray()
    np.testing.assert_allclose(targets, np.c_[is_yes, [0.6] * 320], atol=1e-6)
    priors, type_of = objective._priors
    assert priors[type_of[0]].tolist() == pytest.approx([is_yes[type_of == type_of[0]].mean(), 0.6])


@pytest.mark.parametrize("method", ["rubi", "lmh"])
def test_debiasing_gvqa_trains_only_its_heads_again(lab, method):
    lab.add("grid: {model.vcc_loss: [true, false]}")
    plain, debiased = lab.compute(), lab.compute(f"model.debias={method}")
    assert {name: computed(debiased)[name] for name in ("ap", "vv", "vcc", "acp")} == {
        "ap": 1, "vv": 1, "vcc": 1, "acp": 0,
    }  # fmt: skip
    for name, cell in (("ap", 0), ("joint", 1)):
        before, after = (weights(trained(plan, name, cell)) for plan in (plain, debiased))
        assert not all(weight.equal(after[key]) for key, weight in before.items())
        assert all(weight.isfinite().all() for weight in after.values())


def test_gvqas_components_are_scored_as_its_predictions_show(lab):
    lab.add("parts: true\ngrid: {model.vcc_loss: [true, false]}")
    results = lab.results()
    whole, joint = (record["scores"] for record in results.parts)
    routes = results.predictions("gvqa", grid={"model.vcc_loss": True})["route"].to_pylist()
    truth = [row["answer"] in ("yes", "no") for row in lab.rows()[384:]]
    assert whole["Classifier"] == pytest.approx(
        100 * np.mean((np.array(routes) == "yes/no") == truth)
    )
    assert whole["ACP top-1"] <= whole["ACP top-3"] and 0 <= whole["VCC F1"] <= 100
    assert whole.keys() - joint.keys() == {"VCC F1"}


def use_regions(lab, columns, leave_out=0):
    write_regions(lab.folder, columns, leave_out)
    lab.add(f"variants: {{updn: {{model: {UPDN}, features: {{regions: regions.tsv}}}}}}")


@pytest.mark.parametrize("columns", [6, 10])
def test_imported_regions_reach_their_own_images(lab, columns):
    use_regions(lab, columns)
    plan = lab.compute()
    cell = plan.entries[0].cell
    reader = cell.model.setup.features().open(plan.workspace)
    images = cell.model.data.split.test.select("image").read()[0].to_pylist()
    grids = reader.grids[reader.rows_of(images)].astype(float)
    numbers = [int(row["image"][-11:-4]) for row in lab.rows()[384:]]
    np.testing.assert_allclose(grids[:, 0, 0] / grids[:, 0, 1], numbers, rtol=2e-3)
    assert reader.shards[0].array("boxes")[0].tolist() == [[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]]
    assert (
        '"attention"'
        in vqalab.api.studies.report(lab.study, workspace=lab.workspace).report.read_text()
    )
    with pytest.raises(InputError, match="imported regions cannot answer"):
        vqalab.export(lab.study, "updn", lab.folder / "b", workspace=lab.workspace)


def test_an_image_without_regions_is_named(lab):
    use_regions(lab, 6, leave_out=1)
    with pytest.raises(InputError, match=r"no record of 1 images: images/0000000\.png"):
        lab.compute()
