"""The VQA-CP split of Agrawal et al. (2018), and its coverage figures.

A group is all questions with one question type and one answer. Its concepts are the words of that
type and answer. Whole groups are held out, so that each type's answers differ between train and
test, while other groups are kept so that train still covers the held-out concepts.
"""

from collections import Counter, defaultdict
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.question_types import BINARY, answer_type_of
from vqalab.data.text import STOP_WORDS, words
from vqalab.store.keys import derive_seed

_TOP_ANSWERS = 1000
_MAX_OVERSHOOT = 2
_TAKEN = np.iinfo(np.int16).min


def hold_out_test(questions: pa.Table, share: float, seed: int) -> np.ndarray:
    """Return a mask that marks about `share` of the questions, in whole groups.

    Groups are held out in a seeded order. After each, the free group that covers most of the
    held-out concepts that train still lacks is kept for train.
    """
    split = _GreedySplit(questions, seed)
    total = 0
    for group, size in enumerate(split.sizes.tolist()):
        if total >= share * questions.num_rows:
            break
        if split.free[group] and total + size < questions.num_rows:
            split.hold_out(group)
            total += size
    return split.held_out[split.group_of]


def hold_out_spare_groups(train: pa.Table, share: float, seed: int) -> np.ndarray:
    """Return a mask of whole groups for validation: `share` each of yes, no, number and other.

    The last group of a question type or an answer is never taken, nor is one that would far
    overshoot the share: validation must not cost a model what it needs on test.
    """
    split = _GreedySplit(train, seed)
    sizes = split.sizes
    types_left, answers_left = (Counter(column) for column in zip(*split.groups, strict=True))
    kinds = np.array([a if a in BINARY else answer_type_of(a) for _, a in split.groups])

    def is_spare(group: int) -> bool:
        question_type, answer = split.groups[group]
        is_last = types_left[question_type] == 1 or answers_left[answer] == 1
        return bool(split.free[group]) and not is_last

    for kind in np.unique(kinds):
        candidates = np.flatnonzero(kinds == kind).tolist()
        target, total = share * sizes[candidates].sum(), 0
        smallest = min((sizes[group] for group in candidates if is_spare(group)), default=0)
        for group in candidates:
            if total >= target:
                break
            if is_spare(group) and total + sizes[group] <= _MAX_OVERSHOOT * max(target, smallest):
                split.hold_out(group)
                total += int(sizes[group])
                question_type, answer = split.groups[group]
                types_left[question_type] -= 1
                answers_left[answer] -= 1
    # Holding out only yes, or only no, would reward the model that always says it.
    if not all(split.held_out[kinds == answer].any() for answer in BINARY):
        split.held_out[np.isin(kinds, BINARY)] = False
    return split.held_out[split.group_of]


class _GreedySplit:
    """The groups in a seeded order. Each is free until it is held out or kept for train.

    It tracks how many uncovered concepts each group has, so that no step rescans them all.
    """

    def __init__(self, questions: pa.Table, seed: int) -> None:
        pairs = questions.select(["question_type", "answer"])
        types, answers = (pc.rank(c, tiebreaker="dense").to_numpy() for c in pairs.columns)
        _, first_rows, sorted_group_of = np.unique(
            types << 32 | answers, return_index=True, return_inverse=True
        )
        order = np.random.default_rng(derive_seed(seed)).permutation(len(first_rows))
        self.groups = list(zip(*pairs.take(first_rows[order]).to_pydict().values(), strict=True))
        self.group_of = np.argsort(order)[sorted_group_of]
        self.sizes = np.bincount(self.group_of)

        words_of = cache(words)
        self._concepts = [{*words_of(prefix), *words_of(answer)} for prefix, answer in self.groups]
        groups_with = defaultdict(list)
        for group, concepts in enumerate(self._concepts):
            for concept in concepts:
                groups_with[concept].append(group)
        self._groups_with = {concept: np.array(groups) for concept, groups in groups_with.items()}
        self._would_cover = np.zeros(len(self.groups), np.int16)
        self._covered: set[str] = set()
        self._uncovered: set[str] = set()
        self.held_out = np.zeros(len(self.groups), bool)
        self.free = np.ones(len(self.groups), bool)

    def hold_out(self, group: int) -> None:
        """Hold out `group`, and keep for train the free group that covers most of what it lacks."""
        self._take(group)
        self.held_out[group] = True
        for concept in self._concepts[group] - self._covered - self._uncovered:
            self._uncovered.add(concept)
            self._would_cover[self._groups_with[concept]] += 1
        best = int(self._would_cover.argmax())  # Ties go to the earliest in the seeded order.
        if self._would_cover[best] > 0:
            self._keep_for_train(best)

    def _take(self, group: int) -> None:
        self.free[group] = False
        self._would_cover[group] += _TAKEN  # It stays below every free group from now on.

    def _keep_for_train(self, group: int) -> None:
        self._take(group)
        for concept in self._concepts[group] & self._uncovered:
            self._would_cover[self._groups_with[concept]] -= 1
        self._uncovered -= self._concepts[group]
        self._covered |= self._concepts[group]


def coverage(train: pa.Table, test: pa.Table) -> dict[str, float]:
    """Return the percentages of test's question words and answers that occur in train."""
    train_words, test_words = _content_words(train), _content_words(test)
    counts_in_train = [count for word, count in test_words.items() if word in train_words]
    top = _value_counts(train["answer"]).most_common(_TOP_ANSWERS)
    test_answers = _value_counts(test["answer"])
    return {
        "question_words": _percent(sum(counts_in_train), test_words.total()),
        "distinct_question_words": _percent(len(counts_in_train), len(test_words)),
        "answers": _percent(sum(test_answers[answer] for answer, _ in top), test.num_rows),
    }


def _content_words(questions: pa.Table) -> Counter[str]:
    texts = questions["question"]
    is_ascii = pc.string_is_ascii(texts)
    # The words of ASCII text are those of its pieces between spaces, of which few are distinct.
    pieces = _value_counts(pc.list_flatten(pc.ascii_split_whitespace(texts.filter(is_ascii))))
    counts = Counter[str]()
    for text, count in (pieces + _value_counts(texts.filter(pc.invert(is_ascii)))).items():
        for word in words(text):
            if word not in STOP_WORDS:
                counts[word] += count
    return counts


def _value_counts(column: pa.ChunkedArray) -> Counter[str]:
    """Count a column's values, in the order in which they first appear."""
    values, counts = column.value_counts().flatten()
    return Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))


def _percent(part: int, whole: int) -> float:
    return round(100 * part / whole, 2) if whole else 100.0
