"""Compute BERTScore's F1, with bert-score's tokens and layer, without IDF weights or rescaling.

The library embeds the references again for every file; here each sentence is embedded once.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
import transformers
from bert_score.utils import model2layers, sent_encode

from vqalab.devices.health import default_device
from vqalab.devices.loading import load_whole
from vqalab.devices.model_cache import cached_model
from vqalab.devices.precision import move_for_inference
from vqalab.devices.splitting import BatchSplitter
from vqalab.devices.transfer import to_device
from vqalab.errors import InputError
from vqalab.metrics.text.corpus import Corpus
from vqalab.store.pretrained import Pretrained

_TOKENS_PER_BATCH = 2048
_QUESTIONS_AT_ONCE = 4096  # This bounds the memory that the references' vectors take.

_Embedding = tuple[np.ndarray, np.ndarray]
"""A sentence is its unit vectors (tokens, width), and each token's weight in its mean (tokens)."""


def tuned_layer(model: Pretrained) -> int:
    """Return the layer that bert-score has tuned for a model. A folder is known by its name."""
    if transformers.AutoConfig.from_pretrained(model.folder()).is_encoder_decoder:
        raise InputError(f"{model.name} is not a plain encoder; try roberta-large")
    for name in (model.name, Path(model.name).name):
        if name in model2layers:
            return model2layers[name]
    raise InputError(f"bert-score has no tuned layer for {model.name}; try roberta-large")


def bertscore(corpus: Corpus, model: Pretrained, device: str | None = None) -> np.ndarray:
    """Score each candidate by its best F1 over its references. An empty candidate scores 0."""
    device = device or default_device()
    embedder = cached_model((model, device), partial(_Embedder, model, device))
    # The candidates are grouped by block of questions, and then by text.
    groups: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for candidate, text in enumerate(corpus.candidates):
        groups[corpus.questions[candidate] // _QUESTIONS_AT_ONCE][text].append(candidate)
    values = np.zeros(len(corpus.candidates))
    for by_text in groups.values():
        wanted = {r for c in chain(*by_text.values()) for r in corpus.references_of(c)}
        references = dict(embedder.embed(wanted))
        for text, embedding in embedder.embed(by_text):
            for candidate in by_text[text]:
                others = (references[r] for r in corpus.references_of(candidate) if r in references)
                values[candidate] = max((_f1(embedding, other) for other in others), default=0.0)
    return values


def _f1(candidate: _Embedding, reference: _Embedding) -> float:
    similarity = candidate[0] @ reference[0].T  # (candidate's tokens, reference's tokens)
    precision, recall = similarity.max(1) @ candidate[1], similarity.max(0) @ reference[1]
    return float(2 * precision * recall / (precision + recall))


class _Embedder:
    """Embeds sentences with a model that is cut off at its tuned layer."""

    def __init__(self, model: Pretrained, device: str) -> None:
        folder, self.device = model.folder(), device
        # bert-score's own loader takes any path with "t5" in it for a T5.
        network = load_whole(transformers.AutoModel, folder, num_hidden_layers=tuned_layer(model))
        move_for_inference(network, device, "float32")
        self.network, self.splitter = network, BatchSplitter()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.unweighted = [self.tokenizer.cls_token_id, self.tokenizer.sep_token_id]

    def embed(self, texts: Iterable[str]) -> Iterator[tuple[str, _Embedding]]:
        """Yield each non-empty text with its embedding. Batches by length need no padding."""
        by_length = defaultdict(list)
        for text in sorted(texts):
            tokens = sent_encode(self.tokenizer, text) if text.strip() else []
            if any(token not in self.unweighted for token in tokens):
                by_length[len(tokens)].append((text, tokens))
        for length, group in by_length.items():
            size = max(_TOKENS_PER_BATCH // length, 1)
            for start in range(0, len(group), size):
                batch, rows = zip(*group[start : start + size], strict=True)
                vectors = self.splitter.map(self._vectors, rows)
                is_weighted = ~np.isin(rows, self.unweighted)
                weights = is_weighted / is_weighted.sum(1, keepdims=True)
                yield from zip(batch, zip(vectors, weights, strict=True), strict=True)

    @torch.inference_mode()
    def _vectors(self, rows: Sequence[list[int]]) -> np.ndarray:
        """Return unit vectors [sentences, tokens, width] for sentences of the same length."""
        states = self.network(to_device(rows, self.device))[0]
        return torch.nn.functional.normalize(states, dim=2).cpu().numpy()
