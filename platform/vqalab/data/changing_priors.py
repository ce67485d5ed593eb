"""The VQA-CP split of Agrawal et al. (2018), and its coverage figures."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from vqalab.data.text import STOP_WORDS, words
from vqalab.store.keys import derive_seed

_TOP_ANSWERS = 1000
_OVERSHOOT = 2


def hold_out_groups(
    questions: pa.Table, share: float, seed: int, *, sparingly: bool = False
) -> np.ndarray:
    """Mark about `share` of the questions, in whole groups of one question type and answer.

    Groups are held out in a seeded order. After each, the free group that covers most of the
    held-out concepts still missing from the other side is kept for that side.

    `sparingly` passes over the last group of a question type or an answer, and any that would
    far overshoot the share. Validation must not cost a model what it needs on test.
    """
    columns = questions.select(["question_type", "answer"]).to_pydict().values()
    pairs = list(zip(*columns, strict=True))
    groups = sorted(set(pairs))
    groups = [groups[i] for i in np.random.default_rng(derive_seed(seed)).permutation(len(groups))]
    position = {group: index for index, group in enumerate(groups)}
    group_of = np.fromiter((position[pair] for pair in pairs), np.int64, len(pairs))
    sizes = np.bincount(group_of, minlength=len(groups))
    walk = _Walk([{*words(question_type), *words(answer)} for question_type, answer in groups])

    types_left, answers_left = (Counter(column) for column in zip(*groups, strict=True))

    def is_spare(group: int) -> bool:
        question_type, answer = groups[group]
        return types_left[question_type] > 1 and answers_left[answer] > 1

    target, limit, total = share * len(pairs), len(pairs) - 1.0, 0
    if sparingly:
        smallest = min((size for group, size in enumerate(sizes) if is_spare(group)), default=0)
        limit = max(_OVERSHOOT * target, smallest)
    for group, size in enumerate(sizes):
        if total >= target:
            break
        if walk.free[group] and total + size <= limit and (not sparingly or is_spare(group)):
            walk.hold_out(group)
            total += size
            types_left[groups[group][0]] -= 1
            answers_left[groups[group][1]] -= 1
    return walk.held_out[group_of]


class _Walk:
    """Tracks how many uncovered concepts each group has, so that no step rescans them all."""

    def __init__(self, concepts: Sequence[set[str]]) -> None:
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
