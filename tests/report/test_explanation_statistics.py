"""The intervals of explanation scores, against how much those scores vary between test sets."""

import csv
import json

import numpy as np
import pyarrow as pa
import pytest

import vqalab
from tests.store.test_golden import FIXED
from vqalab.metrics.explanations import NGRAM_PARTS, explanation_score
from vqalab.metrics.settings import ScoreSettings
from vqalab.metrics.text.corpus import Corpus
from vqalab.metrics.text.scorers import TextProtocol, text_scorer
from vqalab.report.influence import question_influences


def standard_errors(columns, values):
    influences = question_influences(pa.table(columns), values, {})
    return {name: float(np.linalg.norm(column)) for name, column in influences.items()}


def test_standard_errors_match_resampling_on_real_explanations(real_data, with_java):
    file = real_data / "predictions" / "vqax_nlxgpt" / "vqaX_p_exp_unfiltered.json"
    captions = {str(row["image_id"]): row["caption"] for row in json.loads(file.read_bytes())}
    rows = vqalab.read("vqa-x", real_data / "full" / "vqax", "test").to_pylist()[:400]
    texts = [captions[row["id"]] for row in rows]
    corpus = Corpus([row["explanations"] for row in rows], range(400), texts)
    protocol = TextProtocol.of(ScoreSettings(metrics=["bleu", "meteor", "rouge_l", "cider"]))
    rng = np.random.default_rng(0)
    with text_scorer(corpus, protocol) as score:
        whole = score(range(400))
        # The scores of random halves vary as those of new test sets of the whole size would.
        halves = [score(rng.permutation(400)[:200].tolist()) for _ in range(80)]
    columns = {name: 100 * np.asarray(measured.each) for name, measured in whole.items()}
    errors = standard_errors(columns, {name: 100 * whole[name].overall for name in whole})
    resampled = {name: 100 * np.std([half[name].overall for half in halves]) for name in whole}
    assert errors == pytest.approx(resampled, rel=0.25)


def test_the_standard_error_of_s_e_matches_a_bootstrap():
    rng = np.random.default_rng(0)
    quality = rng.gamma(2, 0.5, 500)
    columns = {name: quality * rng.gamma(3, 4 * n + 4, 500) for n, name in enumerate(NGRAM_PARTS)}
    columns["bertscore"] = 80 + 4 * quality

    def scores(rows):
        means = {name: column[rows].mean() for name, column in columns.items()}
        return means | {"s_e": explanation_score(means)}

    resampled = np.std([scores(rng.integers(0, 500, 500))["s_e"] for _ in range(2000)])
    assert standard_errors(columns, scores(slice(None)))["s_e"] == pytest.approx(
        resampled, rel=0.05
    )


def test_rows_without_seed_variance_have_intervals_and_tested_differences(lab):
    lab.study.write_text(
        f"data: {{format: shapes, scenes: 90}}\nmodel: {FIXED}\nseeds: [0, 1, 2]\n"
        "score: {metrics: [rouge_l, cider], tokenizer: none}\n"
        "variants: {first: {}, second: {model.start: 1}}"
    )
    results = lab.results()
    with results.report.with_name("table.csv").open(encoding="utf-8") as file:
        first, second = (line for line in csv.DictReader(file) if line["metric"] == "rouge_l")
    assert float(first["half_width"]) > 1 and 0 < float(second["p_holm"]) <= 1
    tested = [
        record["explanations"]["right"] for record in results.records if record["split"] == "test"
    ]
    gap = tested[-1]["unrounded"]["rouge_l"] - tested[0]["unrounded"]["rouge_l"]
    assert float(second["difference"]) == pytest.approx(gap, abs=1e-4)
