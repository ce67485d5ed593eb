"""Tests of scoring replies, logs and sheets as other tools write them."""

import json

import pytest
from typer.testing import CliRunner

import vqalab
from vqalab import InputError
from vqalab.cli.main import app

TREES = ["oak", "Elm", "elm"]


@pytest.fixture
def write(tmp_path):
    def write(name, rows):
        file = tmp_path / name
        file.write_text(rows if isinstance(rows, str) else "\n".join(map(json.dumps, rows)))
        return file

    return write


@pytest.fixture
def score(write):
    def score(questions, replies, **options):
        """Score replies, each a text or a whole record, against questions without images."""
        table = write(
            "t.jsonl",
            [{"id": n, "question": f"Is {n} it?"} | q for n, q in enumerate(questions, 1)],
        )
        rows = [
            r if isinstance(r, dict) else {"question_id": n, "text": r}
            for n, r in enumerate(replies, 1)
        ]
        return vqalab.score(write("p.jsonl", rows), "table", table, **options)

    return score


def test_each_reply_to_a_choice_question_is_read_on_its_own(score):
    right = [
        "B",
        "(B)",
        "b.",
        "B. Elm",
        "Elm",
        "The answer is B.",
        "Answer: (B)",
        "**B**",
        "B) Elm",
    ]
    wrong = ["C", "elm", "B is it", "Birch", "D"]
    scores = score([{"choices": TREES, "answer": "B"}] * 14, right + wrong)
    assert scores.questions["credit"].to_pylist() == [1] * 9 + [0] * 5
    assert scores.metrics["accuracy"] == scores.metrics["multiple_choice"] == 64.29


def test_a_choice_that_is_a_letter_means_what_the_other_replies_mean(score):
    questions = [{"choices": TREES, "answer": "oak"}, {"choices": ["B", "A"], "answer": "B"}]
    assert score(questions, ["A", "A"]).metrics["accuracy"] == 100
    assert score(questions, ["oak", "B"]).metrics["accuracy"] == 100


def test_a_letter_among_direct_answers_is_an_answer(score):
    questions = [{"choices": ["x", "y", "b"], "answers": [a] * 4} for a in "bxy"]
    assert score(questions, ["b", "x", "y"]).metrics["multiple_choice"] == 100


def test_choice_accuracy_never_leaves_questions_out_in_silence(score):
    questions = [{"choices": TREES, "answer": answer} for answer in ("oak", "elm", "birch")]
    scores = score(questions, ["oak", "elm", "oak"])
    assert "1 questions are not among" in scores.absent["multiple_choice"]
    mixed = score([*questions[:2], {"answer": "8"}], ["A", "B", "8"])
    assert (mixed.metrics["accuracy"], mixed.metrics["multiple_choice"]) == (66.67, 50)
    assert "Choice is over the 2 questions that have choices." in mixed.notes


def test_one_of_several_candidate_columns_is_never_picked_in_silence(score):
    questions = [{"answer": f"tree {n}"} for n in range(1, 21)]

    def replies(reference, prediction):
        return [
            {
                "id": n,
                reference: f"TREE {n}" if n < 20 else "?",
                prediction: f"tree {n % 6}",
            }
            for n in range(1, 21)
        ]

    assert score(questions, replies("answer", "pred_ans")).metrics["accuracy"] == 25
    with pytest.raises(InputError, match="which of output, response"):
        score(questions, replies("output", "response"))
    with pytest.raises(InputError, match=r"right 95% of the time.*llava"):
        score(questions, replies("answer", "llava"))


def test_a_tables_references_and_predictions_are_treated_alike(score, write):
    questions = [{"answer": answer} for answer in ("Yes", "ct scan", 2, False, "2.0")]
    assert score(questions, ["yes", "CT Scan.", "2", "No", "2.0"]).metrics["accuracy"] == 100
    saved = write("p.csv", "id,answer\n1,TRUE\n2,ct scan\n3,2.0\n4,FALSE\n5,2")
    assert vqalab.score(saved, "table", saved.with_name("t.jsonl")).metrics["accuracy"] == 100


@pytest.mark.parametrize(
    ("reply", "hint"),
    [
        ("red<|im_end|></s>", "2 of 2 answers end in a model's special token"),
        ("<think>Hm.</think> red", "2 of 2 answers hold reasoning"),
        ("USER: Is it? ASSISTANT: red", "2 of 2 answers begin with a lead-in"),
        ("red\nQuestion: and this?", "2 of 2 answers go on after"),
    ],
)
def test_a_collapsed_score_is_explained_and_stands(score, reply, hint):
    scores = score([{"answer": "red"}] * 2, [reply] * 2)
    assert scores.metrics["accuracy"] == 0
    notes = scores.as_json()["notes"]
    assert any(hint in note and note.endswith("would be 100.00.") for note in notes)


def test_lmms_evals_old_and_new_logs_are_scored_with_or_without_the_dataset(score, write):
    questions = [{"answer": answer} for answer in ("red", "blue")]
    old = [
        {
            "doc_id": 1 - n,
            "doc": {"question_id": n + 1, "answers": [q["answer"]]},
            "target": "answer",
        }
        | {"resps": [["?"]], "filtered_resps": ["red"]}
        for n, q in enumerate(questions)
    ]
    new = [
        {
            "doc_id": n,
            "target": q["answer"],
            "filtered_resps": "red",
            "input": f"Is {n + 1} it?\nBe brief.",
        }
        for n, q in enumerate(questions)
    ]
    for log in (old, new):
        assert score(questions, log).questions["credit"].to_pylist() == [1, 0]
        assert vqalab.score(write("samples.jsonl", log)).metrics["accuracy"] == 50
    with pytest.raises(InputError, match="not the dataset's questions in their order"):
        score(questions, [row | {"doc_id": 1 - row["doc_id"]} for row in new])
    with pytest.raises(InputError, match="its targets are no references"):
        vqalab.score(write("samples.jsonl", [row | {"target": "answer"} for row in new]))


def test_a_sheet_that_holds_its_references_needs_no_dataset(write):
    sheet = "answer,prediction,kind\nB,B. oak,x\nA,(A),X\nC,A,y\n"
    scores = vqalab.score(write("sheet.csv", sheet), slices=["kind"])
    assert scores.metrics["accuracy"] == 66.67 and [*scores.slices["kind"].values()] == [100, 0]
    assert vqalab.score(write("sheet.csv", sheet), where={"kind": "y"}).counts["questions"] == 1
    named = vqalab.score(write("m_DocVQA_VAL.csv", "index,answer,prediction\n0,bolt,colt"))
    assert (named.protocol["evaluator"], named.metrics["accuracy"]) == ("anls", 75)
    with pytest.raises(InputError, match="its references differ"):
        vqalab.score([write("sheet.csv", sheet), write("other.csv", sheet.replace("C,", "B,"))])
    with pytest.raises(InputError, match="needs a column of references and one of predictions"):
        vqalab.score(write("results.csv", "question_id,answer\n1,red"))


def test_the_id_column_is_the_one_that_fits(score):
    replies = [{"id": n - 1, "index": n, "key": n, "prediction": f"{n}"} for n in (1, 2)]
    questions = [{"answer": 1}, {"answer": 2}]
    assert score(questions, replies).protocol["ids"] == "index"
    assert score(questions, replies, id_column="key").metrics["accuracy"] == 100


@pytest.mark.parametrize(
    ("command", "accuracy"),
    [
        (
            "gqa/llava-v1.5-13b.jsonl --format gqa --path gqa/ood_testdev_head.json --ignore-extra",
            61.74,
        ),
        ("scienceqa/llava-v1.5-13b.jsonl --format llava --path scienceqa", 74.39),
        (
            "scienceqa/llava-v1.5-13b.jsonl --format llava --path scienceqa --where image_count=1",
            71.64,
        ),
        ("textvqa/vila_13b_TextVQA_VAL.xlsx", 61.03),
    ],
)
def test_the_command_line_reproduces_published_scores(real_data, monkeypatch, command, accuracy):
    monkeypatch.chdir(real_data / "layouts")
    result = CliRunner().invoke(app, ["score", *command.split(), "--json"])
    assert json.loads(result.stdout)["metrics"]["accuracy"] == accuracy


@pytest.mark.parametrize("other", ["response_ms", "generated_at", "ground_truth_response"])
def test_a_column_about_the_output_is_not_the_output(score, other):
    replies = [{"id": 1, "answer": "red", other: "red"}, {"id": 2, "answer": "red", other: "blue"}]
    assert score([{"answer": "red"}, {"answer": "blue"}], replies).metrics["accuracy"] == 50


def test_references_are_never_scored_against_themselves(write):
    sheet = write("s.csv", "answer,target,gpt4o\nred,red,blue\nblue,blue,blue")
    with pytest.raises(InputError, match="--column names the predictions"):
        vqalab.score(sheet)
    assert vqalab.score(sheet, column="gpt4o").metrics["accuracy"] == 50
    lettered = write("s.csv", "A,B,gt,answer\nred,blue,A,blue")
    scores = vqalab.score(lettered, column="answer", columns={"answer_letter": "gt"})
    assert scores.metrics["accuracy"] == 0


def test_a_stray_reply_among_numbered_choices_costs_only_itself(score):
    questions = [{"choices": TREES, "answer": tree} for tree in (*TREES, "oak")]
    assert score(questions, ["0", "1", "2", "unsure"]).metrics["accuracy"] == 75
    assert score(questions, ["a) oak", "B.Elm", "(C)elm", "A fir"]).metrics["accuracy"] == 75


def test_ids_that_count_from_0_are_never_paired_with_their_neighbours(score):
    replies = [{"id": n, "answer": "red"} for n in range(4)]
    with pytest.raises(InputError, match="those of the questions minus one"):
        score([{"answer": "red"}] * 4, replies, missing="skip", ignore_extra=True)


def test_a_list_of_one_reply_in_a_cell_is_that_reply(write):
    assert vqalab.score(write("s.csv", "answer,llava_pred\nCT,['CT']")).metrics["accuracy"] == 100
