"""Recover OK-VQA's stemming from its raw and stemmed answers, since no stemmer was released."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from vqalab.metrics.normalization import normalize


def learn_stemmer(raw: Iterable[str], stemmed: Iterable[str]) -> Callable[[str], str]:
    """Return a function that normalises an answer and gives each word its most frequent stem."""
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for (before, after), count in Counter(zip(raw, stemmed, strict=True)).items():
        words, stems = normalize(before).split(), normalize(after).split()
        if len(words) == len(stems):
            for word, stem in zip(words, stems, strict=True):
                votes[word][stem] += count
    stem_of = {word: counts.most_common(1)[0][0] for word, counts in votes.items()}

    def root(word: str) -> str:
        # Follow the chain to its end, so that stemming a stemmed reference changes no match.
        visited = set()
        while word not in visited:
            visited.add(word)
            word = stem_of.get(word, word)
        return word

    return cache(lambda answer: " ".join(map(root, normalize(answer).split())))
