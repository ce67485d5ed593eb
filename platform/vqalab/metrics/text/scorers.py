"""All the scorers of sentences behind one call."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from vqalab.errors import InputError
from vqalab.metrics.settings import ScoreSettings
from vqalab.metrics.text import java
from vqalab.metrics.text.corpus import Corpus, Measured, Scorer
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
        metrics = tuple(sorted(set(settings.metrics).difference(without)))
        model = pinned(settings.bertscore_model) if "bertscore" in metrics else None
        return cls(metrics=metrics, tokenizer=settings.tokenizer, bertscore_model=model)


def missing_components(settings: ScoreSettings) -> dict[str, str]:
    """Why each of the wanted metrics cannot be computed on this machine, if it cannot."""
    missing: dict[str, str] = {}
    for metric in settings.metrics:
        runs_java = metric in ("meteor", "spice")
        tokenized = metric != "bertscore" and settings.tokenizer == "ptb"
        if (runs_java or tokenized) and (reason := java.what_is_missing(metric == "spice")):
            missing[metric] = reason if runs_java else f"its tokeniser {reason}"
    if "bertscore" in settings.metrics:
        from vqalab.metrics.text.bertscore import layer_of

        try:
            layer_of(Pretrained.resolve(settings.bertscore_model))
        except InputError as error:
            missing["bertscore"] = str(error)
    return missing


@contextmanager
def text_scorer(
    corpus: Corpus, protocol: TextProtocol, device: str | None = None
) -> Iterator[Scorer]:
    """BERTScore reads the texts as they are; the COCO scorers read them tokenised."""
    from vqalab.metrics.text import ngrams
    from vqalab.metrics.text.meteor import meteor
    from vqalab.metrics.text.spice import spice

    wanted = protocol.metrics
    tokenized = _tokenized(corpus, protocol.tokenizer) if set(wanted) - {"bertscore"} else corpus
    with ExitStack() as open_scorers:
        # Java starts while Python counts n-grams.
        with ThreadPoolExecutor() as pool:
            started = []
            if "meteor" in wanted:
                started.append(pool.submit(open_scorers.enter_context, meteor(tokenized)))
            if "spice" in wanted:
                started.append(pool.submit(spice, tokenized))
            own = [name for name in ("bleu", "rouge_l", "cider") if name in wanted]
            scorers = [getattr(ngrams, name)(tokenized) for name in own]
            scorers += [future.result() for future in started]
        # Not sooner: torch's threads wait for each other, and crawl when Java takes their cores.
        if protocol.bertscore_model:
            from vqalab.metrics.text.bertscore import bertscore

            scorers.append(bertscore(corpus, protocol.bertscore_model, device))

        def score(subset: Sequence[int]) -> dict[str, Measured]:
            return {name: value for scorer in scorers for name, value in scorer(subset).items()}

        yield score


def _tokenized(corpus: Corpus, tokenizer: str) -> Corpus:
    from vqalab.metrics.text.tokenizer import one_line, ptb_tokenized

    texts = [*(text for own in corpus.references for text in own), *corpus.candidates]
    done = iter(ptb_tokenized(texts) if tokenizer == "ptb" else map(one_line, texts))
    references = [[next(done) for _ in own] for own in corpus.references]
    return Corpus(references, corpus.questions, list(done))
