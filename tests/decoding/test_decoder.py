"""The decoder on a toy model, against the sampling rules of transformers."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from vqalab.decoding.decoder import DecodeRequest, decode
from vqalab.decoding.sampling import kept_tokens
from vqalab.decoding.settings import DecodeSettings, Decoding

WARPERS = {
    "top-k": transformers.TopKLogitsWarper,
    "nucleus": transformers.TopPLogitsWarper,
    "typical": transformers.TypicalLogitsWarper,
}


class Bigrams:
    """A model whose next token depends only on the last one. Each prompt is a single token."""

    def __init__(self, prompts, size=12, sharpness=1.5):
        generator = torch.Generator().manual_seed(0)
        self.logits = sharpness * torch.randn(size, size, generator=generator)
        self.prompts, self.rows_computed = list(prompts), 0

    def first_logits(self):
        return self.next_logits(None, np.array(self.prompts))

    def next_logits(self, parents, tokens):
        self.rows_computed += len(tokens)
        return self.logits[tokens]


def best_outputs(prompts, *settings, seeds=None):
    """Return the best output for each setting and prompt."""
    requests = [DecodeRequest(setting.for_task("qa-e"), seeds or prompts) for setting in settings]
    decoded = decode(Bigrams(prompts), requests, [0])
    return [[outputs[0] for outputs in by_prompt] for by_prompt in decoded]


@given(st.sampled_from(list(WARPERS)), st.integers(0, 10**6), st.floats(0.05, 6))
def test_each_strategy_keeps_the_tokens_that_transformers_keeps(strategy, seed, sharpness):
    generator = torch.Generator().manual_seed(seed)
    logits = sharpness * torch.randn(3, 3000, generator=generator, dtype=torch.float64)
    cutoffs = [1, 50, 1000, 2999] if strategy == "top-k" else [0.1, 0.4, 0.9, 0.999]
    rows, cutoffs = np.arange(3).repeat(4), cutoffs * 3
    ours = {}
    for settled in kept_tokens(logits.log_softmax(1), rows, strategy, np.array(cutoffs)):
        for sampler, tokens, kept in zip(*settled, strict=True):
            ours[int(sampler)] = set(tokens[kept].tolist())
    for sampler, (row, cutoff) in enumerate(zip(rows, cutoffs, strict=True)):
        theirs = WARPERS[strategy](cutoff)(None, logits[row][None])[0]
        assert ours[sampler] == set(theirs.isfinite().nonzero()[:, 0].tolist())


@pytest.mark.parametrize(
    "setting",
    [
        {"strategy": "temperature", "temperature": 2},
        {"strategy": "top-k", "k": 4, "temperature": 0.7},
        {"strategy": "nucleus", "p": 0.95},
        {"strategy": "typical", "p": 0.6, "temperature": 1.5},
    ],
    ids=lambda setting: setting["strategy"],
)
def test_samples_follow_the_reference_distribution(setting):
    """Transformers applies a top-k of 50 by default. With 200 tokens, doing so too would show."""
    decoding, count = Decoding(max_tokens=1, **setting), 6000
    model = Bigrams([3] * count, size=200, sharpness=0.5)
    (outputs,) = decode(model, [DecodeRequest(decoding, range(count))], [])
    logits = model.logits[3][None].double() / decoding.temperature
    if decoding.strategy in WARPERS:
        logits = WARPERS[decoding.strategy](decoding.cutoff)(None, logits)
    expected = count * logits.softmax(1)[0].numpy()
    observed = np.bincount([output[0].tokens[0] for output in outputs], minlength=200)
    assert not observed[expected == 0].any()
    assert chisquare(observed[expected > 0], expected[expected > 0]).pvalue > 0.001


def test_a_sample_depends_on_its_seed_and_prompt_alone():
    sweep = DecodeSettings.model_validate(
        {"qa-e": [{"strategy": ["nucleus", "typical"], "p": [0.3, 0.9]}, "top-k", "beam", "greedy"]}
    ).of("qa-e")
    prompts = list(range(1, 12))
    together = best_outputs(prompts, *sweep)
    for setting, outputs in zip(sweep, together, strict=True):
        assert outputs == [best_outputs([prompt], setting)[0][0] for prompt in prompts]
    assert best_outputs(prompts, sweep[1], seeds=range(50, 61)) != together[1:2]


def test_settings_that_agree_share_their_forward_passes():
    alone, together = Bigrams([1, 2]), Bigrams([1, 2])
    greedy = DecodeRequest(Decoding(strategy="greedy", max_tokens=9), [1, 2])
    narrow = DecodeRequest(Decoding(strategy="top-k", k=1, max_tokens=9), [1, 2])
    (first,) = decode(alone, [greedy], [0])
    assert decode(together, [greedy, narrow, greedy], [0]) == [first] * 3
    assert together.rows_computed == alone.rows_computed
