"""Tests of the ways in which tables write their answers and choices."""

import csv
import json
from string import ascii_uppercase

import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqalab
from vqalab import InputError
from vqalab.data.text import words

CHOICES = [["oak", "elm", "fir"], ["2", "0", "1"], ["cup", "jug", "pan"]]


def read(folder, rows, suffix=".json", **options):
    rows = [{"image": "a.png", "question": "Which?"} | row for row in rows]
    file = folder / f"t{suffix}"
    with file.open("w", newline="") as stream:
        if suffix == ".json":
            json.dump(rows, stream)
        else:
            writer = csv.DictWriter(stream, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    return vqalab.read("table", file, **options).to_pylist()


@given(
    rights=st.permutations([0, 1, 2]),
    mark=st.sampled_from(
        [None, str, lambda n: n + 1, "ABC".__getitem__, lambda n: f"({'abc'[n]})"]
    ),
    layout=st.sampled_from(["list", "columns", "lettered", "object"]),
    suffix=st.sampled_from([".json", ".csv"]),
)
def test_every_notation_gives_the_same_questions(tmp_path_factory, rights, mark, layout, suffix):
    rows = []
    for right, choices in zip(rights, CHOICES, strict=True):
        by_letter = dict(zip(ascii_uppercase, choices, strict=False))
        written = {
            "list": {"choices": choices},
            "columns": by_letter,
            "lettered": {"options": [f"{letter}. {text}" for letter, text in by_letter.items()]},
            "object": {"choices": by_letter},
        }
        rows.append(written[layout] | {"answer": mark(right) if mark else choices[right]})
    questions = read(tmp_path_factory.mktemp("table"), rows, suffix)
    assert [row["choices"] for row in questions] == CHOICES
    assert [row["correct_choice"] for row in questions] == list(rights)
    right_texts = [choices[right] for choices, right in zip(CHOICES, rights, strict=True)]
    assert [row["answer"] for row in questions] == right_texts


def test_numbers_that_may_count_from_0_or_1_need_to_be_told(tmp_path):
    rows = [{"choices": CHOICES[0], "label": 1}, {"choices": CHOICES[2], "label": 2}]
    with pytest.raises(InputError, match=r"from 0, or its place from 1.*answer_index: label"):
        read(tmp_path, rows)
    for role, answers in (("answer_index", ["elm", "pan"]), ("answer_number", ["oak", "jug"])):
        assert [row["answer"] for row in read(tmp_path, rows, columns={role: "label"})] == answers


def test_a_letter_past_the_choices_is_named(tmp_path):
    with pytest.raises(InputError, match="record 3: 'D' is not one of its 3 choices"):
        read(tmp_path, [{"choices": CHOICES[0], "answer": letter} for letter in "ABD"])


def test_an_index_may_stand_beside_direct_answers(tmp_path):
    row = {"choices": CHOICES[0], "correct_choice_idx": 2, "direct_answers": "['pine', 'tree']"}
    (question,) = read(tmp_path, [row])
    assert (question["answers"], question["correct_choice"]) == (["pine", "tree"], 2)


@pytest.mark.parametrize(
    ("written", "suffix", "answers", "weights"),
    [
        ("0.3|!+olive&&1.0|!+green", ".csv", ["green", "olive"], [1, 0.3]),
        ({"olive": 0.3, "green": 1}, ".json", ["green", "olive"], [1, 0.3]),
        ({"olive": 1, "green": 2}, ".csv", ["green", "green", "olive"], []),
        ("[{'answer': 'a'}\n {'answer': 'b'}]", ".csv", ["a", "b"], []),
        ("a|b", ".csv", ["a", "b"], []),
        ("a|b", ".json", ["a|b"], []),
        ("P(A|B)", ".csv", ["P(A|B)"], []),
        ("|x|", ".csv", ["|x|"], []),
        ("TRUE", ".csv", ["yes"], []),
        ("[1, 2]", ".csv", ["[1, 2]"], []),
    ],
)
def test_a_value_is_one_answer_or_several_by_its_spelling_and_file(
    tmp_path, written, suffix, answers, weights
):
    (question,) = read(tmp_path, [{"answer": written}], suffix)
    assert (question["answers"], question["weights"]) == (answers, weights)


def test_weights_are_the_credit_in_training_and_in_scores(lab):
    lab.save_rows([row | {"answer": {row["answer"]: 0.5}} for row in lab.rows()])
    changes = ("model={family: updn, word_vectors: vectors.txt, sizes: {hidden: 8}}",)
    results = lab.results(*changes)
    right = {row["id"]: next(iter(row["answer"])) for row in lab.rows()}
    predicted = results.predictions("updn", "val").to_pylist()
    expected = 50 * sum(row["answer"] == right[row["id"]] for row in predicted) / len(predicted)
    (validation,) = (record for record in results.records if record["split"] == "val")
    assert validation["metrics"]["accuracy"] == pytest.approx(expected, abs=0.01) and expected
    plan = lab.plan(*changes)
    curve = plan.cache.artefact(plan.entries[0].cell.model.trained["updn"]).facts["curve"]
    assert max(epoch["score"] for epoch in curve) == pytest.approx(expected, abs=0.01)


def test_words_keep_their_combining_marks():
    assert words("क्या यह केला है?") == ["क्या", "यह", "केला", "है"]
    assert words("Cafe\u0301's ❤️") == words("café's") == ["café", "'s"]


def test_plan_says_which_models_assume_english(lab):
    lab.add("variants: {gvqa: {}, san: {model: {family: san}}}")
    assert not vqalab.plan(lab.study, workspace=lab.workspace)["notes"]
    lab.save_rows([row | {"question": "¿De qué color es?"} for row in lab.rows()])
    (note,) = vqalab.plan(lab.study, workspace=lab.workspace)["notes"]
    assert note.startswith("100% of") and note.endswith("English is assumed by gvqa.")


def test_numbers_that_may_be_texts_or_places_need_to_be_told(tmp_path):
    rows = [{"choices": ["2", "1", "0"], "answer": number} for number in range(3)]
    with pytest.raises(InputError, match="the right choice's text, or its place from 0"):
        read(tmp_path, rows)
    told = read(tmp_path, rows, columns={"answer_text": "answer"})
    assert [row["correct_choice"] for row in told] == [2, 1, 0]


@pytest.mark.parametrize(
    "row",
    [
        {"options": "A. oak B. elm C. fir", "answer": "C. fir"},
        {"option1": "oak", "option2": "elm", "option3": "fir", "answer": 3},
        {"choices": {"A": "oak", "C": "fir", "D": "ash"}, "answer": "C"},
    ],
)
def test_choices_may_be_one_text_numbered_columns_or_an_object_with_gaps(tmp_path, row):
    assert read(tmp_path, [row])[0]["answers"] == ["fir"]


def test_choices_that_commas_may_separate_are_refused(tmp_path):
    with pytest.raises(InputError, match="which is one choice"):
        read(tmp_path, [{"options": "oak, elm", "answer": "A"}])


def test_one_count_above_1_makes_all_weights_counts(tmp_path):
    questions = read(tmp_path, [{"answers": {"a": 1, "b": 1}}, {"answers": {"a": 2}}])
    assert [(q["answers"], q["weights"]) for q in questions] == [(["a", "b"], []), (["a", "a"], [])]
