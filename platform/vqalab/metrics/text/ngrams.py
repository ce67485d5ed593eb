"""Compute BLEU, ROUGE-L and CIDEr with pycocoevalcap."""

from collections.abc import Sequence

import numpy as np
from pycocoevalcap.bleu import bleu_scorer
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from vqalab.metrics.text.corpus import Corpus, SubsetScorer, TextScore, mean_scorer


def bleu(corpus: Corpus) -> SubsetScorer:
    """Return a scorer of BLEU-1 to BLEU-4 that counts each sentence's n-grams once."""
    references = [bleu_scorer.cook_refs(texts) for texts in corpus.references]
    pairs = zip(corpus.candidates, corpus.questions, strict=True)
    counts = [bleu_scorer.cook_test(text, references[question]) for text, question in pairs]

    def score(subset: Sequence[int]) -> dict[str, TextScore]:
        scorer = bleu_scorer.BleuScorer()
        scorer.ctest = [counts[candidate] for candidate in subset]
        orders = zip(*scorer.compute_score(option="closest"), strict=True)
        return {f"bleu{order}": TextScore(*scores) for order, scores in enumerate(orders, 1)}

    return score


def rouge_l(corpus: Corpus) -> SubsetScorer:
    rouge, candidates = Rouge(), enumerate(corpus.candidates)
    values = [rouge.calc_score([text], corpus.references_of(index)) for index, text in candidates]
    return mean_scorer("rouge_l", np.array(values))


def cider(corpus: Corpus) -> SubsetScorer:
    """Return a scorer that starts afresh for each subset, whose references give the IDF weights."""

    def score(subset: Sequence[int]) -> dict[str, TextScore]:
        references = {candidate: list(corpus.references_of(candidate)) for candidate in subset}
        if len(subset) < 2 or not any(map(any, references.values())):
            return {}
        candidates = {candidate: [corpus.candidates[candidate]] for candidate in subset}
        return {"cider": TextScore(*Cider().compute_score(references, candidates))}

    return score
