"""Tests rows that come from prediction files, bundles and papers."""

import hashlib
import json
import shutil

import numpy as np
import pytest
from scipy import stats

import vqalab
from tests.bundles.test_own_code import export_echo
from tests.lab import PAIR, SAN, STUDY, UMAE_STUDY, accuracies
from vqalab import InputError
from vqalab.api import studies

DATA = "data: {format: table, path: data/questions.jsonl}\n"


def write_answers(lab, name, share, seed=0, split="test", **extra):
    """Write a file that answers about this share of a split's questions rightly."""
    rng, rows = np.random.default_rng(seed), [row for row in lab.rows() if row["split"] == split]
    answers = [
        {"question_id": row["id"], "answer": row["answer"].upper() if rng.random() < share else "?"}
        | extra
        for row in rows
    ]
    (lab.folder / name).write_text(json.dumps(answers))
    return lab.folder / name


def from_file(file, more=""):
    return f"{{model: {{family: predictions, file: {file}{more}}}}}"


def summary_of(results, variant):
    return next(summary for summary in results.summaries if summary.row.variant == variant)


@pytest.mark.parametrize("seeds", ["[0]", "[0, 1, 2]", "{least: 2, most: 4}"])
def test_files_need_no_images_and_compare_as_score_does_with_any_seeds(lab, seeds):
    files = [write_answers(lab, "a.json", 0.5), write_answers(lab, "b.json", 0.9, seed=1)]
    shutil.rmtree(lab.folder / "data" / "images")
    lab.study.write_text(f"{DATA}variants: {{a: {from_file('a.json')}, b: {from_file('b.json')}}}")
    results = lab.results(f"seeds={seeds}")
    expected = vqalab.score(files, "table", lab.folder / "data" / "questions.jsonl", "test")
    assert [r["metrics"] for r in results.records] == [expected[0].metrics, expected[1].metrics]
    assert [row[1] for row in results.tables[0].rows] == ["fixed", "fixed"]
    gap, theirs = summary_of(results, "b").differences["accuracy"], expected.comparisons[0]
    assert gap.mean == pytest.approx(theirs["difference"]) and gap.is_significant
    if "least" not in seeds:  # Repeated looks widen it.
        assert (gap.half_width, gap.p) == pytest.approx((theirs["half_width"], theirs["p"]))
    assert not any("over seeds" in note for note in results.notes)


def test_one_file_is_paired_with_each_seed_of_the_other_row(lab):
    """With every answer right or wrong throughout, only the seeds vary, as in a plain t-test."""
    lab.save_rows([row | {"answer": "yes"} for row in lab.rows()])
    ids = [row["id"] for row in lab.rows() if row["split"] == "test"]
    shares = {"fixed": 1, "s0": 3, "s1": 4, "s2": 6}  # Of each image's eight questions.
    for name, share in shares.items():
        answers = {id: "yes" if n % 8 < share else "no" for n, id in enumerate(ids)}
        (lab.folder / f"{name}.json").write_text(json.dumps(answers))
    rows = [f"one: {from_file('fixed.json')}", f"three: {from_file('[s0.json, s1.json, s2.json]')}"]
    expected = stats.ttest_1samp([37.5, 50, 75], 12.5)
    for order, second, sign in ((rows, "three", 1), (rows[::-1], "one", -1)):
        lab.study.write_text(f"{DATA}seeds: [5, 3, 9]\nvariants: {{{', '.join(order)}}}")
        results = lab.results()
        gap = summary_of(results, second).differences["accuracy"]
        assert (gap.mean, gap.p) == pytest.approx((sign * 125 / 3, expected.pvalue))
    assert accuracies(results) == {
        ("one", 5): 12.5, ("three", 5): 37.5, ("three", 3): 50, ("three", 9): 75,
    }  # fmt: skip


def test_a_file_stands_beside_trained_rows_and_takes_part_in_no_choice(lab):
    write_answers(lab, "a.json", 1.0)
    lab.add(f"variants: {{a: {from_file('a.json')}, san: {{model: {SAN}}}}}\nseeds: [0, 1]")
    lab.add("ensembles: {both: {members: [a, san], combine: mean}}")
    lab.add("published: {source: A paper, scores: {table: {san: 1, LLaVA-1.5: 80.5}}}")
    lab.keep()
    (lab.folder / "a.json").unlink()  # A report needs none of the inputs.
    results = studies.report(lab.study, workspace=lab.workspace)
    assert results.report.suffix == ".html"
    assert [row[:2] for row in results.tables[0].rows] == [
        ["a", "fixed"], ["san", "2"], ["both", "2"], ["LLaVA-1.5 (not run)", "–"],
    ]  # fmt: skip
    assert results.tables[0].rows[-1][-1] == "80.50"
    assert summary_of(results, "san").decision.verdict == "worse"
    assert set(accuracies(results, "val")) == {("san", 0), ("san", 1)}
    bundle = vqalab.export(lab.study, "best", lab.folder / "best", workspace=lab.workspace)
    assert vqalab.load(bundle).name == "san"
    with pytest.raises(InputError, match="nothing to export"):
        vqalab.export(lab.study, "a", lab.folder / "a", workspace=lab.workspace)


def test_equal_answers_are_not_blamed_on_the_size_of_the_test_set(lab):
    write_answers(lab, "a.json", 0.5)
    write_answers(lab, "b.json", 0.5, confidence=1)
    lab.study.write_text(f"{DATA}variants: {{a: {from_file('a.json')}, b: {from_file('b.json')}}}")
    notes = " ".join(lab.results().notes)
    assert "exactly 0 on every test image for b" in notes and "too small" not in notes


def test_a_file_whose_ids_fit_but_whose_questions_are_others_is_refused(lab):
    tested = [row for row in lab.rows() if row["split"] == "test"]
    lab.study.write_text(f"{DATA}model: {{family: predictions, file: a.json}}")

    def write(rows):
        answers = [
            {"id": place["id"], "question": f"<image> {row['question'].upper()}", "answer": "red"}
            for place, row in zip(tested, rows, strict=True)
        ]
        (lab.folder / "a.json").write_text(json.dumps(answers))

    write(tested)
    lab.plan()
    write(tested[::-1])
    with pytest.raises(InputError, match=r"another order of the rows.*model\.id_column"):
        lab.plan()
    lab.plan("model.id_column=id")


def test_a_file_may_answer_more_than_a_sample_but_not_less_than_the_test_set(lab):
    file = write_answers(lab, "a.json", 1.0)
    lab.study.write_text(f"{DATA}model: {{family: predictions, file: a.json}}")
    sample = lab.results("data.limit=10")
    assert sample.records[0]["counts"]["questions"] == 10
    assert any("86 predictions are not for test questions" in note for note in sample.notes)
    file.write_text(json.dumps(json.loads(file.read_text())[24:]))
    with pytest.raises(InputError, match="24 of 96 test questions are missing"):
        lab.plan()
    assert accuracies(lab.results("model.missing=wrong")) == {("predictions", 0): 75}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.file=[a.json, b.json]"], "there are 2 for 1 in `seeds`"),
        (["model.file=[a.json, copy.json]", "seeds=[0, 1]"], "copies are no independent runs"),
        (["model.file=val.json"], "none of its ids is in the study's test set"),
        (["model.file=extra.json"], "1 extra ids .*model.ignore_extra"),
        (["model.file=b.json"], "Name it with model.column"),
        (["model.file=none.json"], "none.json: No such file"),
        (["ensembles.e={members: [predictions, predictions]}", "seeds=[0, 1]"], "mean or oracle"),
        (["train.epochs=2"], "has no effect"),
    ],
)
def test_a_wrong_row_of_files_is_refused_while_planning(lab, overrides, message):
    file = write_answers(lab, "a.json", 0.5)
    shutil.copy(file, lab.folder / "copy.json")
    extra = [*json.loads(file.read_text()), {"question_id": "new", "answer": "no"}]
    (lab.folder / "extra.json").write_text(json.dumps(extra))
    write_answers(lab, "b.json", 0.5, prediction="yes", output="no")
    write_answers(lab, "val.json", 0.5, split="val")
    lab.study.write_text(f"{DATA}model: {{family: predictions, file: a.json}}")
    with pytest.raises(InputError, match=message):
        lab.plan(*overrides)


@pytest.mark.parametrize(
    ("format", "file", "metric", "official"),
    [
        ("okvqa", "okvqa_pica/pica_val.json", "accuracy", 48.03),
        ("aokvqa", "aokvqa_clipcap/clipcap_val-da.json", "accuracy", 32.00),
        ("aokvqa", "aokvqa_clipcap/predictions_val.json", "multiple_choice", 46.99),
    ],
)
def test_real_files_get_their_official_scores(lab, real_data, format, file, metric, official):
    lab.study.write_text(f"data: {{format: {format}, path: {real_data}/full/{format}}}\n")
    lab.add(f"model: {{family: predictions, file: {real_data}/predictions/{file}}}")
    (record,) = lab.results("score.word_vectors=vectors.txt").records
    assert record["metrics"][metric] == official


def test_a_real_files_explanations_are_scored_on_the_questions_that_it_gets_right(lab, real_data):
    files = real_data / "predictions" / "vqax_nlxgpt"
    lab.study.write_text(f"data: {{format: vqa-x, path: {real_data}/full/vqax}}\n")
    lab.add(f"model: {{family: predictions, file: {files}/vqaX_p_full_unfiltered.json}}")
    lab.add("score: {metrics: [rouge_l], tokenizer: none}")
    assert lab.results().records[0]["counts"]["explanations"] == 1635
    with pytest.raises(InputError, match="only explanations"):
        lab.plan(f"model.file={files}/vqaX_p_exp_unfiltered.json")


@pytest.mark.parametrize(
    ("study", "variant"), [(STUDY + PAIR, "both"), (UMAE_STUDY, "umae")], ids=["ensemble", "umae"]
)
def test_a_bundle_scores_as_it_did_in_its_study(lab, bundles, study, variant):
    kept = [line for line in study.splitlines() if line.startswith(("data", "score"))]
    model = f"model: {{family: bundle, path: {bundles / variant}}}"
    lab.study.write_text("\n".join([*kept, model, "seeds: [0, 1, 2]"]))
    results = lab.results()
    card = json.loads((bundles / variant / "bundle.json").read_text())["content"]["card"]
    (record,), expected = results.records, next(s for s in card["scores"] if s["split"] == "test")
    assert record["metrics"] == expected["metrics"]
    assert results.tables[0].rows[0][:2] == ["bundle", "fixed"]


def test_a_bundle_that_learned_from_the_test_questions_is_marked(lab, bundles):
    rows = lab.rows()
    for row in rows[:16]:
        row["split"] = "test"
    lab.save_rows(rows)
    lab.study.write_text(f"{DATA}model: {{family: bundle, path: {bundles / 'san'}}}")
    results = lab.results()
    assert results.tables[0].rows[0][0] == "bundle †"
    assert any("learned from 16 of the 112 test questions" in note for note in results.notes)


def test_the_hashes_that_bundles_store_keep_their_form(lab, bundles):
    def hash_of(row):
        image = hashlib.sha256((lab.folder / "data" / row["image"]).read_bytes()).hexdigest()[:32]
        return int(
            hashlib.sha256(f"{image} {row['question'].lower()}".encode()).hexdigest()[:16], 16
        )

    stored = np.load(next((bundles / "san").rglob("seen.npy"))).tolist()
    assert stored == sorted({hash_of(row) for row in lab.rows() if row["split"] != "test"})


def test_a_bundles_own_code_runs_in_a_study_only_if_it_is_trusted(lab, monkeypatch):
    export_echo(lab, "red", monkeypatch)
    lab.save_rows([row | {"choices": ["tea", row["answer"]]} for row in lab.rows()])
    lab.study.write_text(f"{DATA}model: {{family: bundle, path: red}}")
    with pytest.raises(InputError, match="trust_code"):
        lab.plan()
    (record,) = lab.results("model.trust_code=true").records
    assert record["metrics"]["multiple_choice"] == 100  # It takes the last choice.


def test_a_bundle_answers_the_same_in_pieces(lab, bundles, monkeypatch):
    lab.study.write_text(f"{DATA}model: {{family: bundle, path: {bundles / 'san'}}}")
    lab.save_rows([row | {"split": "test"} for row in lab.rows()])
    whole = lab.twin().results().predictions("bundle")
    monkeypatch.setattr("vqalab.models.imported.families._ROWS_PER_PIECE", 200)
    (scored,) = lab.plan().cells[0].scored
    assert len(scored.predictions.split(scored.predictions).pieces) == 2
    assert lab.results().predictions("bundle") == whole


def test_one_file_serves_every_split_and_every_seeds_common_subset(lab):
    lab.save_rows([row | {"explanation": f"it is {row['answer']}"} for row in lab.rows()])
    for name, period in (("one", 2), ("s0", 3), ("s1", 5)):
        texts = [
            {"id": row["id"], "answer": row["answer"] if n % period else "?", "explanation": name}
            for n, row in enumerate(lab.rows())
        ]
        (lab.folder / f"{name}.json").write_text(json.dumps(texts))
    lab.study.write_text(f"{DATA}score: {{metrics: [rouge_l], tokenizer: none}}\nseeds: [0, 1]\n")
    lab.add("model: {family: predictions, file: one.json, ignore_extra: true}")
    lab.add("variants: {a: {}, b: {model.file: [s0.json, s1.json]}}")
    subsets = lab.results("same_subset=true").same_subset
    expected = [sum(bool(n % 2 and n % period) for n in range(384, 480)) for period in (3, 5)]
    for variant in "ab":
        assert [run["questions"] for run in subsets if run["variant"] == variant] == expected
    resplit = lab.results("data.resplit=by-image", "split_seeds=[0, 1, 2]")
    assert [row[1] for row in resplit.tables[0].rows] == ["fixed × 3 splits", "2 × 3 splits"]
    assert summary_of(resplit, "b").differences["accuracy"].p is not None
