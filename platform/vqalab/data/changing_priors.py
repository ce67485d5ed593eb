"""The VQA-CP split of Agrawal et al. (2018), and its coverage figures."""

from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa

from vqalab.data.question_types import BINARY, answer_type_of
from vqalab.data.text import STOP_WORDS, words
from vqalab.store.keys import derive_seed

_TOP_ANSWERS = 1000
_OVERSHOOT = 2


def hold_out_test(questions: pa.Table, share: float, seed: int) -> np.ndarray:
    """Mark about `share` of the questions, in whole groups of one question type and answer.

    Groups are held out in a seeded order. After each, the free group that covers most of the
    held-out concepts still missing from the other side is kept for that side.
    """
    walk = _Walk(questions, seed)
    total = 0
    for group, size in enumerate(walk.sizes):
        if total >= share * questions.num_rows:
            break
        if walk.free[group] and total + size < questions.num_rows:
            walk.hold_out(group)
            total += size
    return walk.held_out[walk.group_of]


def hold_out_spare_groups(train: pa.Table, share: float, seed: int) -> np.ndarray:
    """The same walk for validation, taking `share` each of yes, no, number and other answers.

    It passes over the last group of a question type or an answer, and any that would far
    overshoot the share: validation must not cost a model what it needs on test.
    """
    walk = _Walk(train, seed)
    types_left, answers_left = (Counter(column) for column in zip(*walk.groups, strict=True))
    kinds = np.array([a if a in BINARY else answer_type_of(a) for _, a in walk.groups])

    def is_spare(group: int) -> bool:
        question_type, answer = walk.groups[group]
        return walk.free[group] and types_left[question_type] > 1 and answers_left[answer] > 1

    for kind in np.unique(kinds):
        candidates = np.flatnonzero(kinds == kind).tolist()
        target, total = share * walk.sizes[candidates].sum(), 0
        smallest = min((walk.sizes[group] for group in candidates if is_spare(group)), default=0)
        for group in candidates:
            if total >= target:
                break
            if is_spare(group) and total + walk.sizes[group] <= _OVERSHOOT * max(target, smallest):
                walk.hold_out(group)
                total += walk.sizes[group]
                types_left[walk.groups[group][0]] -= 1
                answers_left[walk.groups[group][1]] -= 1
    # One of yes and no alone would reward the model that always says it.
    if not all(walk.held_out[kinds == answer].any() for answer in BINARY):
        walk.held_out[np.isin(kinds, BINARY)] = False
    return walk.held_out[walk.group_of]


class _Walk:
    """Tracks how many uncovered concepts each group has, so that no step rescans them all."""

    def __init__(self, questions: pa.Table, seed: int) -> None:
        columns = questions.select(["question_type", "answer"]).to_pydict().values()
        pairs = list(zip(*columns, strict=True))
        distinct = sorted(set(pairs))
        order = np.random.default_rng(derive_seed(seed)).permutation(len(distinct))
        self.groups = [distinct[index] for index in order]
        position = {group: index for index, group in enumerate(self.groups)}
        self.group_of = np.fromiter((position[pair] for pair in pairs), np.int64, len(pairs))
        self.sizes = np.bincount(self.group_of)

        concepts = [
            {*words(question_type), *words(answer)} for question_type, answer in self.groups
        ]
        lists = defaultdict(list)
        for group, own in enumerate(concepts):
            for concept in own:
                lists[concept].append(group)
        self._groups_with = {concept: np.array(groups) for concept, groups in lists.items()}
        self._concepts = concepts
        self._would_cover = np.zeros(len(concepts), np.int16)
        self._covered: set[str] = set()
        self._uncovered: set[str] = set()
        self.held_out = np.zeros(len(concepts), bool)
        self.free = np.ones(len(concepts), bool)

    def hold_out(self, group: int) -> None:
        self.free[group], self.held_out[group] = False, True
        for concept in self._concepts[group] - self._covered - self._uncovered:
            self._uncovered.add(concept)
            self._would_cover[self._groups_with[concept]] += 1
        gains = self._would_cover * self.free
        best = int(gains.argmax())  # ties go to the earliest in the walk
        if gains[best]:
            self._keep(best)

    def _keep(self, group: int) -> None:
        self.free[group] = False
        for concept in self._concepts[group] & self._uncovered:
            self._would_cover[self._groups_with[concept]] -= 1
        self._uncovered -= self._concepts[group]
        self._covered |= self._concepts[group]


def coverage(train: pa.Table, test: pa.Table) -> dict[str, float]:
    """How much of test's wording and answers train has seen, in percent."""
    train_words, test_words = _content_words(train), _content_words(test)
    seen = [count for word, count in test_words.items() if word in train_words]
    top = {a for a, _ in Counter(train["answer"].to_pylist()).most_common(_TOP_ANSWERS)}
    return {
        "question_words": _percent(sum(seen), test_words.total()),
        "distinct_question_words": _percent(len(seen), len(test_words)),
        "answers": _percent(sum(a in top for a in test["answer"].to_pylist()), test.num_rows),
    }


def _content_words(questions: pa.Table) -> Counter[str]:
    texts = questions["question"].to_pylist()
    return Counter(word for text in texts for word in words(text) if word not in STOP_WORDS)


def _percent(part: int, whole: int) -> float:
    return round(100 * part / whole, 2) if whole else 100.0
