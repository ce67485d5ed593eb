"""BLEU, ROUGE-L and CIDEr, by pycocoevalcap."""

from collections.abc import Sequence

import numpy as np
from pycocoevalcap.bleu import bleu_scorer
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from vqalab.metrics.text.corpus import Corpus, Measured, Scorer, averaging


def bleu(corpus: Corpus) -> Scorer:
    references = [bleu_scorer.cook_refs(own) for own in corpus.references]
    pairs = zip(corpus.candidates, corpus.questions, strict=True)
    counts = [bleu_scorer.cook_test(text, references[question]) for text, question in pairs]

    def score(subset: Sequence[int]) -> dict[str, Measured]:
        scorer = bleu_scorer.BleuScorer()
        scorer.ctest = [counts[candidate] for candidate in subset]
        orders = zip(*scorer.compute_score(option="closest"), strict=True)
        return {f"bleu{order}": Measured(*scores) for order, scores in enumerate(orders, 1)}

    return score


def rouge_l(corpus: Corpus) -> Scorer:
    rouge = Rouge()
    values = [
        rouge.calc_score([text], corpus.references_of(n))
        for n, text in enumerate(corpus.candidates)
    ]
    return averaging("rouge_l", np.array(values))


def cider(corpus: Corpus) -> Scorer:
    """Its weights come from the subset's own references, so each subset is scored afresh."""

    def score(subset: Sequence[int]) -> dict[str, Measured]:
        references = {candidate: list(corpus.references_of(candidate)) for candidate in subset}
        if len(subset) < 2 or not any(text for own in references.values() for text in own):
            return {}
        candidates = {candidate: [corpus.candidates[candidate]] for candidate in subset}
        return {"cider": Measured(*Cider().compute_score(references, candidates))}

    return score
