import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqalab.metrics.accuracy import credit, normalized_credit, percentage
from vqalab.metrics.normalization import normalize

OBSERVED = {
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


@pytest.mark.parametrize(("answer", "expected"), OBSERVED.items())
def test_normalisation_is_the_official_evaluators(answer, expected):
    assert normalize(answer) == expected


@pytest.mark.parametrize(("matches", "expected"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1)])
def test_partial_credit(matches, expected):
    references = ["cat"] * matches + [f"other {n}" for n in range(10 - matches)]
    assert credit("Cat.", references) == pytest.approx(expected)


def test_unanimous_references_are_not_normalised():
    assert credit("Black.", ["black"] * 10) == 0
    assert normalized_credit("Black.", ["black"] * 10) == 1


def test_few_references_can_still_give_full_credit():
    assert [credit("cat", r) for r in (["cat"], ["cat", "dog"], ["cat"] * 3)] == [1, 0.5, 1]


@given(st.lists(st.sampled_from(["cat", "dog", "2"]), min_size=4, max_size=15))
def test_credit_equals_leaving_out_each_reference(references):
    rests = [references[:n] + references[n + 1 :] for n in range(len(references))]
    expected = sum(min(1, rest.count("cat") / 3) for rest in rests) / len(rests)
    assert credit("cat", references) == pytest.approx(expected)


def test_published_predictions_get_the_official_score(real_data):
    annotations = json.loads((real_data / "full/okvqa/mscoco_val2014_annotations.json").read_text())
    predictions = json.loads((real_data / "predictions/okvqa_pica/pica_val.json").read_text())
    answer_of = {record["question_id"]: record["answer"] for record in predictions}
    credits = [
        credit(answer_of[record["question_id"]], [given["answer"] for given in record["answers"]])
        for record in annotations["annotations"]
    ]
    assert percentage(credits) == 48.03
