"""OK-VQA's stemming. Its authors released none, so it is read off the data's own pairs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from vqalab.metrics.normalization import normalize


def stemmer(raw: Iterable[str], stemmed: Iterable[str]) -> Callable[[str], str]:
    """Normalises an answer, and gives each word the stem that the pairs most often give it."""
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for (before, after), count in Counter(zip(raw, stemmed, strict=True)).items():
        words, stems = normalize(before).split(), normalize(after).split()
        if len(words) == len(stems):
            for word, stem in zip(words, stems, strict=True):
                votes[word][stem] += count
    stem_of = {word: own.most_common(1)[0][0] for word, own in votes.items()}

    def root(word: str) -> str:
        # To the end of the chain, so that stemming a stemmed reference changes no match.
        seen = set()
        while word not in seen:
            seen.add(word)
            word = stem_of.get(word, word)
        return word

    return cache(lambda answer: " ".join(map(root, normalize(answer).split())))
