"""The VQA-CP split of Agrawal et al. (2018), and its coverage figures."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from vqalab.data.text import STOP_WORDS, words
from vqalab.store.keys import derive_seed

_TOP_ANSWERS = 1000


def hold_out_groups(
    questions: pa.Table, share: float, seed: int, *, overshoot: float = np.inf
) -> np.ndarray:
    """Mark about `share` of the questions, in whole groups of one question type and answer.

    Groups are held out in a seeded order. After each, the free group that covers most of the
    held-out concepts still missing from the other side is kept for that side. A group that
    would take the total past `overshoot` times the target is passed over.
    """
    pairs = list(
        zip(*questions.select(["question_type", "answer"]).to_pydict().values(), strict=True)
    )
    groups = sorted(set(pairs))
    groups = [groups[i] for i in np.random.default_rng(derive_seed(seed)).permutation(len(groups))]
    position = {group: index for index, group in enumerate(groups)}
    group_of = np.fromiter((position[pair] for pair in pairs), np.int64, len(pairs))
    sizes = np.bincount(group_of, minlength=len(groups))
    target = share * len(pairs)
    limit = min(max(overshoot * target, sizes.min()), len(pairs) - 1)
    concepts = [{*words(question_type), *words(answer)} for question_type, answer in groups]
    return _walk(concepts, sizes, target, limit)[group_of]


def _walk(
    concepts: Sequence[set[str]], sizes: np.ndarray, target: float, limit: float
) -> np.ndarray:
    lists = defaultdict(list)
    for group, own in enumerate(concepts):
        for concept in own:
            lists[concept].append(group)
    groups_with = {concept: np.array(groups) for concept, groups in lists.items()}

    held_out = np.zeros(len(sizes), bool)
    free = np.ones(len(sizes), bool)
    would_cover = np.zeros(len(sizes), np.int16)
    covered: set[str] = set()
    uncovered: set[str] = set()
    total = 0
    for group, size in enumerate(sizes):
        if total >= target:
            break
        if not free[group] or total + size > limit:
            continue
        free[group], held_out[group] = False, True
        total += size
        for concept in concepts[group] - covered - uncovered:
            uncovered.add(concept)
            would_cover[groups_with[concept]] += 1

        gains = would_cover * free
        best = int(gains.argmax())  # ties go to the earliest in the walk
        if gains[best]:
            free[best] = False
            for concept in concepts[best] & uncovered:
                would_cover[groups_with[concept]] -= 1
            uncovered -= concepts[best]
            covered |= concepts[best]
    return held_out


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
