"""Put the COCO scorers of sentences behind one call."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import chain

from vqalab.errors import InputError
from vqalab.metrics.settings import ScoreSettings
from vqalab.metrics.text import java
from vqalab.metrics.text.corpus import Corpus, SubsetScorer, TextScore
from vqalab.settings import Settings
from vqalab.store.pretrained import Pretrained


class TextProtocol(Settings):
    """The settings that decide a text's scores, with the model pinned."""

    metrics: tuple[str, ...]
    tokenizer: str
    bertscore_model: Pretrained | None

    @classmethod
    def of(
        cls,
        settings: ScoreSettings,
        without: Collection[str] = (),
        pinned: Callable[[str], Pretrained] = Pretrained.resolve,
    ) -> "TextProtocol":
        """Take the metrics of `settings` but those `without`. `pinned` resolves a model's name."""
        metrics = tuple(sorted(set(settings.metrics).difference(without)))
        model = pinned(settings.bertscore_model) if "bertscore" in metrics else None
        return cls(metrics=metrics, tokenizer=settings.tokenizer, bertscore_model=model)


def missing_components(settings: ScoreSettings) -> dict[str, str]:
    """Return the reason for each wanted metric that cannot be computed on this machine."""
    missing: dict[str, str] = {}
    for metric in settings.metrics:
        runs_java = metric in ("meteor", "spice")
        tokenized = metric != "bertscore" and settings.tokenizer == "ptb"
        if (runs_java or tokenized) and (reason := java.what_is_missing(metric == "spice")):
            missing[metric] = reason if runs_java else f"its tokeniser {reason}"
    if "bertscore" in settings.metrics:
        from vqalab.metrics.text.bertscore import tuned_layer

        try:
            tuned_layer(Pretrained.resolve(settings.bertscore_model))
        except InputError as error:
            missing["bertscore"] = str(error)
    return missing


@contextmanager
def text_scorer(corpus: Corpus, protocol: TextProtocol) -> Iterator[SubsetScorer]:
    """Yield one scorer for the protocol's COCO metrics, which are all but BERTScore."""
    from vqalab.metrics.text import ngrams
    from vqalab.metrics.text.meteor import meteor
    from vqalab.metrics.text.spice import spice

    wanted = protocol.metrics
    tokenized = _tokenize(corpus, protocol.tokenizer) if set(wanted) - {"bertscore"} else corpus
    with ExitStack() as open_scorers:
        # Java starts while Python counts n-grams.
        with ThreadPoolExecutor() as pool:
            started = []
            if "meteor" in wanted:
                started.append(pool.submit(open_scorers.enter_context, meteor(tokenized)))
            if "spice" in wanted:
                started.append(pool.submit(spice, tokenized))
            names = [name for name in ("bleu", "rouge_l", "cider") if name in wanted]
            scorers = [getattr(ngrams, name)(tokenized) for name in names]
            scorers += [future.result() for future in started]

        def score(subset: Sequence[int]) -> dict[str, TextScore]:
            return {name: value for scorer in scorers for name, value in scorer(subset).items()}

        yield score


def _tokenize(corpus: Corpus, tokenizer: str) -> Corpus:
    from vqalab.metrics.text.tokenizer import one_line, ptb_tokenize

    texts = list(chain(*corpus.references, corpus.candidates))
    tokenized = iter(ptb_tokenize(texts) if tokenizer == "ptb" else map(one_line, texts))
    references = [[next(tokenized) for _ in group] for group in corpus.references]
    return Corpus(references, corpus.questions, list(tokenized))
