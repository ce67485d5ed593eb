"""Tests that each evaluator gives the credit that its official script gives."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqalab.metrics.accuracy import EVALUATORS, credit, credit_2017, direct_answer
from vqalab.metrics.normalization import normalize

OFFICIAL_NORMALISATIONS = {
    "The Two dogs.": "2 dogs",
    "t-shirt": "t shirt",
    "1,000 t-shirts": "1000 tshirts",
    "twenty-one": "twenty 1",
    "a": "",
    "3.5": "3.5",
    "u.s.a.": "usa",
    "10:30": "10:30",
    "dont": "don't",
    "im": "im",
    "couldnt've": "couldn't've",
    "somebody'd": "somebodyd",
}


@pytest.mark.parametrize(("answer", "expected"), OFFICIAL_NORMALISATIONS.items())
def test_normalisation_is_the_official_evaluators(answer, expected):
    assert normalize(answer) == expected


@pytest.mark.parametrize(("matches", "expected"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1)])
def test_each_of_four_matches_among_ten_adds_credit(matches, expected):
    references = ["cat"] * matches + [f"other {n}" for n in range(10 - matches)]
    assert credit("Cat.", references) == pytest.approx(expected)


def test_unanimous_references_are_not_normalised():
    assert credit("Black.", ["black"] * 10) == 0


def test_the_earlier_evaluator_normalises_the_prediction_but_hardly_the_references():
    assert credit_2017("Black.", ["black"] * 10) == 1
    assert credit_2017("two", ["two"] * 9 + ["3"]) == 0 < credit("two", ["two"] * 9 + ["3"])
    assert credit_2017("t-shirt", ["t-shirt"] * 10) == 0
    assert credit_2017("t-shirt", ["t-shirt"] * 9 + ["top"]) > 0


def test_direct_answers_are_counted_as_they_are():
    references = ["cab", "cab", "taxi", "bus", "bus", "bus", "bus"]
    credits = [direct_answer(answer, references) for answer in ("taxi", "cab", "bus", "Bus")]
    assert credits == [1 / 3, 2 / 3, 1, 0]


def test_few_references_can_still_give_full_credit():
    assert [credit("cat", r) for r in (["cat"], ["cat", "dog"], ["cat"] * 3)] == [1, 0.5, 1]


@given(st.lists(st.sampled_from(["cat", "dog", "2"]), min_size=4, max_size=15))
def test_credit_equals_leaving_out_each_reference(references):
    rests = [references[:n] + references[n + 1 :] for n in range(len(references))]
    expected = sum(min(1, rest.count("cat") / 3) for rest in rests) / len(rests)
    assert credit("cat", references) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("evaluator", "prediction", "references", "expected"),
    [
        ("exact", "Red.", ["red", "red", "pink"], 1),
        ("exact", "pink", ["red", "red", "pink"], 0),
        ("exact", "two", ["2"], 0),
        ("any", "Pink.", ["red", "red", "pink"], 1),
        ("textvqa", "Coca-Cola.", ["coca cola"] * 10, 1),
        ("textvqa", "joe 's", ["Joe's"] * 2 + ["x"] * 8, 0.6),
        ("textvqa", "ab", ["a,b"] * 10, 1),
        ("vizwiz", "Two.", ["2"] * 10, 1),
        ("vizwiz", "two", ["two"] * 10, 0),
        ("relaxed", "104.9", ["100"], 1),
        ("relaxed", "106", ["100"], 0),
        ("relaxed", "25%", ["0.25"], 1),
        ("relaxed", "0.0", ["0"], 0),
        ("relaxed", "Spain", ["spain"], 1),
        ("anls", "Colt", ["bolt", "nut"], 0.75),
        ("anls", "coat", ["bolt"], 0.5),
        ("anls", "cart", ["bolt"], 0),
        ("anls", " colt", ["bolt"], 0.8),
    ],
)
def test_each_other_evaluator_follows_its_own_rules(evaluator, prediction, references, expected):
    assert EVALUATORS[evaluator].official(prediction, references) == pytest.approx(expected)
