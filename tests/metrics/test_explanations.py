"""Tests of the explanation metrics, and of the subsets of questions that they are over."""

import json

import pytest

import vqalab
from vqalab.metrics.explanations import explanation_score
from vqalab.metrics.text import bertscore, spice
from vqalab.metrics.text.corpus import Corpus
from vqalab.store.pretrained import Pretrained

ITEMS = [
    ("The man is holding an umbrella.", ["He holds an umbrella.", "The man is wet from rain."]),
    ("It has two wheels.", ["A bike has two wheels.", "There are pedals."]),
    ("She is wearing skis.", ["She has skis on her feet.", "There is snow."]),
]
CANDIDATES, REFERENCES = zip(*ITEMS, strict=True)
WITHOUT_JAVA = {"metrics": ["bleu", "rouge_l", "cider"], "tokenizer": "none"}
AWKWARD = [
    "",
    "He holds\r\nan umbrella\u2028in\x85the rain ||| now",
    "他拿着一把伞 😀",
    "a wet man walks " * 130,  # This is longer than BERT's 512 tokens.
]


@pytest.fixture
def score(tmp_path):
    def score(*files, references=REFERENCES, **options):
        """Score files that are each a list of explanations, or of answers with explanations."""
        question = {"question": "Why?", "answer": "yes"}
        rows = [
            {"id": id, "image": f"{id}.jpg", **question, "explanations": texts}
            for id, texts in enumerate(references)
        ]
        (tmp_path / "data.json").write_text(json.dumps(rows))
        paths = [tmp_path / f"{number}.json" for number in range(len(files))]
        for path, items in zip(paths, files, strict=True):
            fields = ["explanation"] if isinstance(items[0], str) else ["answer", "explanation"]
            items = ([item] if isinstance(item, str) else item for item in items)
            records = [
                {"id": id, **dict(zip(fields, item, strict=True))} for id, item in enumerate(items)
            ]
            path.write_text(json.dumps(records))
        return vqalab.score(paths, "table", tmp_path / "data.json", **options)

    return score


@pytest.mark.parametrize(
    ("tokenizer", "expected"),
    [
        ("none", [0.714286, 0.569803, 0.432975, 0.482280, 1.494765, 0.302140]),
        ("ptb", [0.785714, 0.597614, 0.446952, 0.513216, 1.592971, 0.276347]),
    ],
)
def test_scores_of_three_items_equal_pycocoevalcaps(score, with_java, tokenizer, expected):
    scores = score(CANDIDATES, metrics=["bleu", "rouge_l", "cider", "meteor"], tokenizer=tokenizer)
    values = scores.as_json()["explanations"]["all"]["unrounded"]
    names = ("bleu1", "bleu2", "bleu3", "rouge_l", "cider", "meteor")
    assert [values[name] / 100 for name in names] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([52.56, 24.83, 101.09, 23.33, 88.21], 50.83),
        ([29.53, 17.54, 47.33, 26.45, 81.91], 40.27),
        ([35.12, 20.29, 50.35, 19.13, 85.40], 40.66),
        ([35.12, 20.29, 50.35, 0, 85.40], 0),
    ],
)
def test_s_e_equals_that_of_the_umae_papers_rows(parts, expected):
    metrics = dict(zip(["rouge_l", "meteor", "cider", "spice", "bertscore"], parts, strict=True))
    assert round(explanation_score(metrics), 2) == expected


def test_bertscore_equals_the_librarys_however_it_is_sharded(monkeypatch):
    from bert_score import BERTScorer

    model = Pretrained.resolve("distilbert/distilbert-base-uncased")
    candidates, references = [*CANDIDATES, *AWKWARD[1:]], REFERENCES * 2
    expected = BERTScorer(str(model.folder()), 5).score(candidates, references)[2].tolist()
    for shard in (2, 1000):
        monkeypatch.setattr(bertscore, "_QUESTIONS_AT_ONCE", shard)
        values = bertscore.bertscore(Corpus(references, range(6), candidates), model)
        assert list(values) == pytest.approx(expected, abs=1e-5)


def test_files_score_the_same_together_and_alone(score):
    """CIDEr's weights come from the scored set, so another file must not add to that set."""
    other = [CANDIDATES[0], "There are pedals.", CANDIDATES[0]]
    together = score(CANDIDATES, other, **WITHOUT_JAVA)
    assert together[0].metrics == score(CANDIDATES, **WITHOUT_JAVA).metrics
    assert together[1].metrics == score(other, **WITHOUT_JAVA).metrics


def test_one_question_has_no_cider(score):
    """Its weights would all be 0, and a score of 0 would mislead."""
    scores = score(CANDIDATES[:1], references=REFERENCES[:1], **WITHOUT_JAVA)
    assert "cider" not in scores.metrics and "two questions" in scores.absent["cider"]


def test_all_and_rightly_answered_questions_are_scored_and_counted_apart(score):
    references = [*REFERENCES, REFERENCES[0]]
    half = list(zip(["yes", "no", "yes", "no"], [*CANDIDATES, "Nothing alike."], strict=True))
    scores = score(half, references=references, **WITHOUT_JAVA)
    subsets = scores.as_json()["explanations"]
    assert subsets["all"]["count"] == 4
    assert subsets["right"]["count"] == scores.counts["explanations"] == 2
    assert (scores.protocol["explanations"], scores.metrics["s_t"]) == ("right", 50)
    alone = score(CANDIDATES[::2], references=REFERENCES[::2], **WITHOUT_JAVA).metrics
    assert alone.items() <= scores.metrics.items()
    assert alone["cider"] != subsets["all"]["metrics"]["cider"]


def test_with_no_right_answer_the_scores_are_absent_and_not_zero(score):
    scores = score([("no", text) for text in CANDIDATES], **WITHOUT_JAVA)
    assert scores.metrics.keys().isdisjoint({"bleu4", "cider", "s_e", "s_o"})
    assert scores.absent["cider"] == "no question was answered rightly"
    assert scores.as_json()["explanations"]["all"]["metrics"]["cider"] > 0


def test_files_are_compared_on_the_questions_that_all_answer_rightly(score):
    answers = (["yes", "yes", "no", "yes"], ["yes", "yes", "yes", "no"])
    texts = ([*CANDIDATES, "No."], [REFERENCES[0][0], REFERENCES[1][0], "No.", "No."])
    files = [list(zip(*pair, strict=True)) for pair in zip(answers, texts, strict=True)]
    scores = score(*files, references=[*REFERENCES, REFERENCES[0]], **WITHOUT_JAVA)
    first, second = (file["explanations"]["common"] for file in scores.as_json()["files"])
    (rouge,) = (row for row in scores.comparisons if row["metric"] == "rouge_l")
    assert (first["count"], second["metrics"]["rouge_l"], rouge["over"]) == (2, 100, "common")
    assert rouge["difference"] == pytest.approx(100 - first["unrounded"]["rouge_l"])


def test_every_metric_scores_awkward_explanations_and_keeps_them_in_line(score, with_spice):
    """Empty, multi-line, non-Latin and very long texts can crash a scorer or shift its lines."""
    texts = [*AWKWARD, "A dog.", "A red car."]
    references = [*[REFERENCES[0]] * 4, ["A dog."], ["A blue car."]]
    scores = score([("yes", text) for text in texts], references=references)
    values = scores.questions.to_pydict()
    for metric in ("rouge_l", "meteor", "spice", "bertscore"):
        assert values[metric][0] == 0 < values[metric][1]
        assert values[metric][4] == pytest.approx(100)
    assert values["spice"][5] == 50  # Of the tuples (car) and (car, colour), one matches.
    assert scores.metrics["s_o"] == scores.metrics["s_e"] > 0 and not scores.absent


def test_spice_is_the_same_when_repeats_are_parsed_first(with_spice, monkeypatch):
    monkeypatch.setattr(spice, "_REPEATS_WORTH_A_RUN", 0)
    corpus = Corpus([["a blue car"], ["a dog"]], [0, 0, 1, 1], ["a red car", "a dog"] * 2)
    assert list(spice.spice(corpus)(range(4))["spice"].each) == [0.5, 0, 0, 1]


def test_a_missing_java_is_named_and_nothing_stands_in(score, without_java):
    scores = score([("yes", text) for text in CANDIDATES])
    assert scores.metrics.keys() & {"bleu4", "meteor", "spice", "bertscore", "s_e"} == {"bertscore"}
    assert "openjdk=25" in scores.absent["bleu"]
    assert "vqalab data fetch spice" in scores.absent["spice"]
    with pytest.raises(vqalab.InputError, match="meteor: needs Java"):
        score(CANDIDATES, metrics=["meteor"])
