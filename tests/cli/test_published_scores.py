"""Tests that other people's predictions get the scores that the official evaluators give them."""

import json

import pytest
from typer.testing import CliRunner

from vqalab.cli.main import app

NLX_GPT = "vqax_nlxgpt/vqaX_p_{}_unfiltered.json"
COCO_METRICS = ("bleu1", "bleu4", "meteor", "rouge_l", "cider")


@pytest.fixture
def score(real_data):
    def score(file, format, split, *options):
        folder = real_data / "full" / format.replace("-", "")
        arguments = [real_data / "predictions" / file, "--format", format, "--path", folder]
        result = CliRunner().invoke(
            app, ["score", *map(str, arguments), "--split", split, "--json", *options]
        )
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return score


def test_pica_gets_its_official_score_on_okvqa(score):
    scores = score("okvqa_pica/pica_val.json", "okvqa", "val")
    assert scores["metrics"]["accuracy"] == 48.03 < scores["metrics"]["accuracy_normalized"]
    assert scores["counts"]["accuracy"] == 5046 and len(scores["accuracy_by_question_type"]) == 11


def test_clipcap_gets_its_official_scores_on_aokvqa(score):
    assert score("aokvqa_clipcap/predictions_val.json", "aokvqa", "val")["metrics"] == {
        "multiple_choice": 46.99
    }
    direct = score("aokvqa_clipcap/clipcap_val-da.json", "aokvqa", "val")
    assert (direct["metrics"]["accuracy"], direct["counts"]["accuracy"]) == (32.00, 1075)
    assert "--word-vectors" in direct["absent"]["multiple_choice"]


@pytest.mark.parametrize(
    ("subset", "count", "expected"),
    [
        ("all", 1968, [61.16, 25.63, 21.52, 48.71, 97.19]),
        ("right", 1635, [63.01, 27.30, 22.46, 50.40, 105.06]),
        ("majority", 1477, [64.23, 28.50, 23.10, 51.51, 110.60]),
    ],
)
def test_nlx_gpt_gets_its_official_scores_on_vqa_x(score, with_java, subset, count, expected):
    options = ("--metrics", "bleu,meteor,rouge_l,cider", "--explanations", subset)
    scores = score(NLX_GPT.format("full"), "vqa-x", "test", *options)
    assert scores["counts"]["explanations"] == count
    assert [scores["metrics"][name] for name in COCO_METRICS] == expected
    assert "s_e" not in scores["metrics"] and "spice" in scores["absent"]["s_e"]


@pytest.mark.long
def test_nlx_gpt_gets_its_official_bertscore(score):
    scores = score(NLX_GPT.format("exp"), "vqa-x", "test", "--metrics", "bertscore")
    assert scores["metrics"] == {"bertscore": 85.83} and scores["protocol"]["explanations"] == "all"


def test_human_agreement_on_okvqa_is_near_the_published(real_data):
    arguments = ["--format", "okvqa", "--path", str(real_data / "full" / "okvqa"), "--split", "val"]
    result = CliRunner().invoke(app, ["data", "agreement", *arguments, "--json"])
    agreement = list(json.loads(result.stdout)["accuracy"].values())
    assert agreement == pytest.approx([80.94, 54.98, 16.37], abs=1)
