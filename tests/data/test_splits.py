import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqalab
from tests.lab import read_dataset
from vqalab import InputError
from vqalab.data.changing_priors import coverage, hold_out_test
from vqalab.data.question_types import answer_type_of, question_type_of
from vqalab.data.splits import hold_out_validation
from vqalab.store.keys import derive_seed


@pytest.fixture(scope="module")
def real_questions(real_data):
    questions = vqalab.read("vqa-v2", real_data / "full" / "vqa_v2", "train")
    assert questions.num_rows == 60_000
    return questions


def groups(table):
    return set(zip(table["question_type"].to_pylist(), table["answer"].to_pylist(), strict=True))


def images(table):
    return set(table["image"].to_pylist())


def test_derived_types_agree_with_the_official_ones(real_questions):
    rows = real_questions.to_pylist()
    same_type = sum(question_type_of(r["question"]) == r["question_type"] for r in rows)
    assert same_type > 0.99 * len(rows)
    assert sum(answer_type_of(r["answer"]) == r["answer_type"] for r in rows) > 0.96 * len(rows)


def test_changing_priors_separates_groups_keeps_coverage_and_follows_its_seed(real_questions):
    in_test = hold_out_test(real_questions, 1 / 3, seed=0)
    train, test = real_questions.filter(~in_test), real_questions.filter(in_test)
    assert 0.333 <= in_test.mean() < 0.4
    assert not groups(train) & groups(test)
    figures = coverage(train, test)
    assert figures["question_words"] > 90 and figures["answers"] > 75
    assert (in_test == hold_out_test(real_questions, 1 / 3, seed=0)).all()
    assert (in_test != hold_out_test(real_questions, 1 / 3, seed=1)).mean() > 0.2


@pytest.mark.parametrize("seed", range(4))
def test_validation_shares_no_image_or_group_and_leans_to_neither_yes_nor_no(real_questions, seed):
    parts = hold_out_validation(real_questions, 0.1, seed, by_groups=True)
    train, val, changed = parts["train"], parts["val"], parts["val-changed-priors"]
    assert not images(train) & (images(val) | images(changed))
    assert not groups(changed) & (groups(train) | groups(val))
    assert set(changed["answer_type"].to_pylist()) == {"yes/no", "number", "other"}
    answers = changed["answer"].to_pylist()
    assert answers.count("yes") == answers.count("no") > 100
    assert train.num_rows > 0.85 * real_questions.num_rows


def reference_split(ordered, sizes, share):
    """Return the test groups by the paper's procedure, step by step, with no bookkeeping."""

    def concepts(chosen):
        return {word for group in chosen for word in " ".join(group).split()}

    train, test = [], []
    for group in ordered:
        if sum(sizes[g] for g in test) >= share * sum(sizes.values()):
            break
        if group in train or len(test) == len(ordered) - 1:
            continue
        test.append(group)
        uncovered = concepts(test) - concepts(train)
        free = [g for g in ordered if g not in train + test]
        best = max(free, key=lambda g: len(concepts([g]) & uncovered), default=())
        if concepts([best]) & uncovered:
            train.append(best)
    return set(test)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["what", "what color", "is the", "how many"]),
            st.sampled_from(["red", "dark red", "dog", "2", "yes", "color"]),
        ),
        min_size=1,
        max_size=60,
    ),
    st.integers(0, 100),
)
def test_the_splitter_equals_a_plain_reading_of_the_paper(pairs, seed):
    table = pa.table(list(map(list, zip(*pairs, strict=True))), ["question_type", "answer"])
    distinct = sorted(set(pairs))
    ordered = [
        distinct[i] for i in np.random.default_rng(derive_seed(seed)).permutation(len(distinct))
    ]
    expected = reference_split(ordered, {group: pairs.count(group) for group in distinct}, 1 / 3)
    assert groups(table.filter(hold_out_test(table, 1 / 3, seed))) == expected


def test_coverage_is_the_share_of_test_words_and_answers_that_train_has():
    train = pa.table({"question": ["Is the dog red?"], "answer": ["yes"]})
    test = pa.table({"question": ["Is a dog a dog?", "Is the cat red?"], "answer": ["yes", "no"]})
    expected = {"question_words": 75.0, "distinct_question_words": 66.67, "answers": 50.0}
    assert coverage(train, test) == expected


def test_an_ordinary_split_keeps_images_apart(tmp_path):
    split = read_dataset(tmp_path, format="shapes", scenes=90)[1]()
    parts = [part.select("image").read() for part in (split.train, *split.validation, split.test)]
    assert [part.num_rows for part in parts] == [432, 48, 240]
    assert sum(len(images(part)) for part in parts) == 90


def test_row_order_and_letter_case_change_nothing(lab):
    def facts():
        path = lab.folder / "data" / "questions.jsonl"
        found = read_dataset(lab.folder, format="table", path=path)[1]().artefact.facts
        for part in found["parts"].values():
            part["columns"].pop("written_answers", None)
        return found

    before = facts()
    lab.save_rows([row | {"answer": f"{row['answer'].title()}."} for row in reversed(lab.rows())])
    assert facts() == before


def test_too_little_data_is_refused(lab):
    lab.save_rows([row | {"split": "train"} for row in lab.rows()[:3]])
    with pytest.raises(InputError, match=r"questions\.jsonl: 3 questions on 1 images are too few"):
        lab.plan()


def test_under_changing_priors_validation_is_ordinary_and_no_question_goes_unused(tmp_path):
    data = {"format": "shapes", "scenes": 200, "resplit": "changing-priors"}
    split = read_dataset(tmp_path, **data)[1]()
    (validation,) = split.validation
    assert split.train.size + validation.size + split.test.size == 200 * 8
    train, val = (part.select("image").read() for part in (split.train, validation))
    assert not images(train) & images(val)
    named = read_dataset(tmp_path, **data, validation="changing-priors")[1]()
    assert [part.name for part in named.validation] == ["val-changed-priors", "val"]
    assert named.test.select("id").key == split.test.select("id").key


def test_validation_is_capped_unless_a_share_is_given(real_questions, tmp_path, monkeypatch):
    assert 7900 < hold_out_validation(real_questions, 0.5, 0, False, 8000)["val"].num_rows <= 8000
    monkeypatch.setattr("vqalab.data.dataset.MAX_VALIDATION_QUESTIONS", 20)
    for share, size in (({}, 16), ({"validation_share": 0.1}, 48)):
        split = read_dataset(tmp_path, format="shapes", scenes=90, **share)[1]()
        assert split.validation[0].size == size
