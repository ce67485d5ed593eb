import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqalab.models.ensemble.distribution import AnswerDistribution, combined

SCORES = st.dictionaries(st.sampled_from("abcde"), st.floats(0.01, 1), min_size=1)


def distribution(scores):
    values = np.array([list(scores.values())])
    return AnswerDistribution(tuple(scores), np.log(values / values.sum()))


def shares(result):
    return dict(zip(result.answers, np.exp(result.log_probabilities[0]), strict=True))


@given(SCORES, SCORES, st.floats(0, 1))
def test_combining_matches_plain_arithmetic_whatever_the_vocabularies(first, second, weight):
    members = [distribution(first), distribution(second)]
    ours, theirs = map(shares, members)
    for answer, share in shares(combined(members, [weight, 1 - weight])).items():
        mean = weight * ours.get(answer, 0) + (1 - weight) * theirs.get(answer, 0)
        assert share == pytest.approx(mean)
    product = shares(combined(members, None))
    assert sum(product.values()) == pytest.approx(1)
    if total := sum(ours[answer] * theirs[answer] for answer in ours.keys() & theirs):
        for answer, share in product.items():
            assert share == pytest.approx(ours.get(answer, 0) * theirs.get(answer, 0) / total)


def test_where_members_share_no_answer_the_surest_wins():
    (row,) = combined(
        [distribution({"a": 6, "b": 4}), distribution({"c": 9, "d": 1})], None
    ).ranked()
    assert row["top_answers"] == ["c", "a", "b", "d"]
