"""Tests of reading prediction files and matching them to a dataset's questions."""

import csv
import json

import pyarrow.parquet as pq
import pytest
from scipy import stats
from typer.testing import CliRunner

import vqalab
from vqalab import InputError
from vqalab.cli.main import app

ANSWERS = {"1": "NA", "2": "2", "3": "none", "4": "black"}
CLEAN = "question_id,answer\n1,NA\n2,2\n3,none\n4,white\n"


@pytest.fixture
def score(tmp_path):
    rows = [
        {"id": id, "image": f"{id}.jpg", "question": "What?", "answers": [answer] * 10}
        | {"choices": ["dog", answer], "explanations": ["it is so"]}
        for id, answer in ANSWERS.items()
    ]
    (tmp_path / "data.json").write_text(json.dumps(rows))

    def score(*contents, suffix=None, **options):
        paths = []
        for number, content in enumerate(contents):
            is_text = isinstance(content, str)
            paths.append(tmp_path / f"{number}{suffix or ('.csv' if is_text else '.json')}")
            paths[-1].write_text(content if is_text else json.dumps(content), encoding="utf-8")
        return vqalab.score(paths, "table", tmp_path / "data.json", **options)

    return score


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeffRun 7\r\n\r\n"
        + CLEAN.replace(",", ";").replace("\n", "\r\n\r\n").replace("question_id", "Question ID"),
        "id,answer,prediction\n1.0,NA,NA\n2.0,2,2\n3.0,none,none\n4.0,black,white\n",
        "id,answer,explanation,response\n1,NA,so,NA\n2,2,so,2\n3,none,so,none\n4,black,so,white\n",
        ",qid,pred\n0,4,white\n1,3,none\n2,2,2\n3,1,NA\n",
        [
            {"question_id": int(id), "answer": a}
            for id, a in (ANSWERS | {"2": 2, "4": "white"}).items()
        ],
        ANSWERS | {"4": "white", "2": 2.0},
        {id: {"direct_answer": answer} for id, answer in (ANSWERS | {"4": "white"}).items()},
        {id: [answer] for id, answer in (ANSWERS | {"4": "white"}).items()},
    ],
    ids=lambda content: str(content)[:30],
)
def test_every_layout_that_people_save_gives_the_same_score(score, content):
    assert score(content).metrics["accuracy"] == 75


def test_normalisation_never_moves_accuracy_in_silence(score):
    """`accuracy` stays the evaluator's, and `accuracy_normalized` is shown where it differs."""
    scores = score(ANSWERS | {"4": "the black"})
    assert (scores.metrics["accuracy"], scores.metrics["accuracy_normalized"]) == (75, 100)
    assert "Normalized" in repr(scores) and "Normalized" not in repr(score(ANSWERS))
    earlier = score(ANSWERS | {"4": "the black"}, evaluator="vqa-2017")
    assert earlier.questions["credit"][3].as_py() == 1


def test_our_models_never_lose_a_point_to_case_or_a_full_stop(lab):
    rows = lab.rows()
    for row in rows:
        if row["split"] == "train":
            row["answer"] = f"{row['answer'].title()}."
    lab.save_rows(rows)
    results = lab.results()
    predicted = set(results.predictions("gvqa")["answer"].to_pylist())
    assert predicted <= {row["answer"] for row in lab.rows()[320:]}
    metrics = results.records[0]["metrics"]
    assert metrics["accuracy"] == metrics["accuracy_normalized"] > 0
    saved = vqalab.score(
        results.records[0]["predictions"], "table", lab.folder / "data/questions.jsonl", "test"
    )
    assert saved.metrics == metrics


@pytest.mark.parametrize(
    ("content", "suffix", "message"),
    [
        (CLEAN.replace("3,none\n", ""), None, "1 of 4 questions are missing: 3"),
        (CLEAN + "9,cat\n", None, "1 extra ids are not in this split: 9"),
        (CLEAN + "2,cat\n", None, "1 ids are repeated: 2"),
        ('{"1": "a", "2": "b", "1": "c"}', ".json", "1 ids are repeated: 1"),
        ({"7": "cat"}, None, "none of its ids is in this split. It has 7; the split has 1, 2"),
        (ANSWERS | {"3": None}, None, "missing: 3"),
        (ANSWERS | {"3": ["a", "b"]}, None, "id 3: .*not a list"),
        (ANSWERS | {"3": "x" * 60_000}, None, "id 3: .*longer than 50,000"),
        ("id,guess\n1,cat", None, "needs an id .* and a prediction .*; it has guess, id"),
        ("1,cat\n2,dog", None, "no header row"),
        ("id,answer,text\n1,NA,cat", None, "which of 'answer' and 'text'"),
        ({id: {"choice": 1} for id in ANSWERS}, None, "count from 0 or 1"),
        ({id: {"choice": "cat"} for id in ANSWERS}, None, "4 of its choices are not among"),
        ("id,answer\n1,\n2,\n3,\n4,", None, "no predictions in answer"),
        ([], None, "no predictions"),
        (
            dict.fromkeys(ANSWERS, "the man is very wet today because it rains"),
            None,
            "say with --text",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_files_name_the_cause(score, content, suffix, message):
    with pytest.raises(InputError, match=message):
        score(content, suffix=suffix)


def test_a_split_that_a_table_does_not_have_is_refused(score):
    with pytest.raises(InputError, match="has no 'split' column"):
        score(CLEAN, split="test")


def test_missing_and_extra_ids_can_be_allowed_and_are_counted(score):
    partial = {"1": "NA", "2": "2", "9": "cat"}
    wrong = score(partial, missing="wrong", ignore_extra=True)
    assert wrong.metrics["accuracy"] == 50
    assert (wrong.counts["missing"], wrong.counts["extra"]) == (2, 1)
    skipped = score(partial, CLEAN, missing="skip", ignore_extra=True)
    assert skipped.table["accuracy"].to_pylist() == [100, 100]


def test_answers_are_mapped_to_choices_only_by_word_vectors(score, tmp_path):
    (tmp_path / "vectors.txt").write_text("black 1 0\ndark 0.9 0.2\ndog 0 1\nthe 0 9\n")
    answers = ANSWERS | {"4": "the dark", "1": "unheard"}
    assert "2 answers are not among" in score(answers).absent["multiple_choice"]
    mapped = score(answers, word_vectors=tmp_path / "vectors.txt")
    assert mapped.questions["choice"].to_pylist() == ["dog", "2", "none", "black"]
    assert mapped.metrics["multiple_choice"] == 75
    assert mapped.protocol["choice_mapping"] == "word vectors (vectors.txt)"


@pytest.mark.parametrize(
    "picks", [[1, 1, 1, 0], [2.0, 2.0, 2.0, 1.0], "BBBA", ["(b)", "b.", "b", "a"]]
)
def test_choices_may_be_given_by_number_or_letter(score, picks):
    scores = score({id: {"choice": pick} for id, pick in zip(ANSWERS, picks, strict=True)})
    assert scores.metrics == {"multiple_choice": 75}


def test_a_text_is_split_into_answer_and_explanation_at_because(score):
    joined = {id: {"answer": f"the answer is {a} because it is so"} for id, a in ANSWERS.items()}
    metrics = score(joined, text="both", metrics="ROUGE-L", tokenizer="none").metrics
    assert (metrics["accuracy"], metrics["rouge_l"]) == (100, 100)


def test_a_copied_reference_column_is_not_scored_as_a_prediction(lab):
    table, file = lab.folder / "data/questions.jsonl", lab.folder / "p.json"
    file.write_text(json.dumps([row | {"my_model": "yes"} for row in lab.rows()]))
    with pytest.raises(InputError, match=r"looks like the reference.*my_model"):
        vqalab.score(file, "table", table)
    yes = 100 * sum(row["answer"] == "yes" for row in lab.rows()) / len(lab.rows())
    for case in (str.lower, str.upper):  # A table's case costs nothing, as in a study.
        lab.save_rows([row | {"answer": case(row["answer"])} for row in lab.rows()])
        scores = vqalab.score(file, "table", table, column="My Model")
        assert scores.metrics["accuracy"] == pytest.approx(yes, abs=0.01)


def test_aokvqa_files_share_one_rule_for_right_answers(real_data, tmp_path):
    folder = real_data / "mini" / "aokvqa"
    rows = vqalab.read("aokvqa", folder, "val").to_pylist()

    def score(*answer_sets):
        paths = [tmp_path / f"{number}.json" for number in range(len(answer_sets))]
        for path, answers in zip(paths, answer_sets, strict=True):
            path.write_text(
                json.dumps({id: {"answer": a, "explanation": "so"} for id, a in answers.items()})
            )
        return vqalab.score(paths, "aokvqa", folder, "val", metrics="rouge_l", tokenizer="none")

    right = {row["id"]: row["choices"][row["correct_choice"]] for row in rows}
    alone = score(right)
    assert (alone.metrics["s_t"], alone.protocol["right_by"]) == (100, "multiple_choice")
    for scores in score(right, right | {rows[0]["id"]: "unheard of"}):
        assert scores.metrics["s_t"] == scores.metrics["accuracy"]
        assert scores.protocol["right_by"] == "accuracy"
    easy = tmp_path / "easy.json"
    easy.write_text(json.dumps({r["id"]: right[r["id"]] for r in rows if not r["difficult"]}))
    assert "difficult" in vqalab.score(easy, "aokvqa", folder, "val").absent["multiple_choice"]


def test_two_files_get_a_paired_t_test(score):
    (row, _) = score(dict.fromkeys(ANSWERS, "cat") | {"1": "NA"}, CLEAN).comparisons
    expected = stats.ttest_rel([100, 100, 100, 0], [100, 0, 0, 0])
    assert (row["difference"], row["p"]) == pytest.approx((50, expected.pvalue))


def test_per_question_values_are_saved_as_text_and_overwrite_nothing(score, tmp_path):
    score(CLEAN.replace("white", "=1+1"))

    def save(name):
        dataset = ["--format", "table", "--path", tmp_path / "data.json"]
        command = ["score", tmp_path / "0.csv", *dataset, "--per-question", tmp_path / name]
        return CliRunner().invoke(app, list(map(str, command))).exit_code

    assert (save("each.csv"), save("each.parquet"), save("0.csv")) == (0, 0, 2)
    assert pq.read_table(tmp_path / "each.parquet")["credit"].to_pylist() == [1, 1, 1, 0]
    saved = list(csv.DictReader((tmp_path / "each.csv").read_text().splitlines()))
    assert saved[3]["answer"] == "'=1+1"


def test_okvqas_stems_count_in_the_normalised_accuracy_only(real_data, tmp_path):
    folder = real_data / "full" / "okvqa"
    questions = vqalab.read("okvqa", folder, "val").to_pydict()

    def accuracies(column):
        pairs = zip(questions["id"], questions[column], strict=True)
        firsts = {id: answers[0] for id, answers in pairs}
        (tmp_path / "p.json").write_text(json.dumps(firsts))
        metrics = vqalab.score(tmp_path / "p.json", "okvqa", folder, "val").metrics
        return metrics["accuracy"], metrics["accuracy_normalized"]

    raw, raw_normalized = accuracies("raw_answers")
    stemmed, stemmed_normalized = accuracies("answers")
    assert raw < stemmed - 10 and raw_normalized == pytest.approx(stemmed_normalized, abs=0.5)


def test_a_file_may_quote_questions_that_its_references_lack(tmp_path):
    (tmp_path / "data.csv").write_text("id,answer\n1,red\n2,two\n")
    (tmp_path / "a.csv").write_text("id,question,prediction\n1,Colour?,red\n2,How many?,one\n")
    scores = vqalab.score(tmp_path / "a.csv", "table", tmp_path / "data.csv")
    assert scores[0].metrics["accuracy"] == 50
