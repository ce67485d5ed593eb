import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from vqalab.decoding.decoder import Request, decode
from vqalab.decoding.sampling import kept_tokens
from vqalab.decoding.settings import DecodeSettings, Decoding

WARPERS = {
    "top-k": transformers.TopKLogitsWarper,
    "nucleus": transformers.TopPLogitsWarper,
    "typical": transformers.TypicalLogitsWarper,
}


class Bigrams:
    """The next token depends on the last alone. A prompt is a token."""

    def __init__(self, prompts, size=12, sharpness=1.5):
        generator = torch.Generator().manual_seed(0)
        self.logits = sharpness * torch.randn(size, size, generator=generator)
        self.prompts, self.rows = list(prompts), 0

    def first(self):
        return self.next(None, np.array(self.prompts))

    def next(self, parents, tokens):
        self.rows += len(tokens)
        return self.logits[tokens]


def sampled(prompts, *settings, seeds=None):
    requests = [Request(own.for_task("qa-e"), seeds or prompts) for own in settings]
    return [[own[0] for own in row] for row in decode(Bigrams(prompts), requests, [0])]


@given(st.sampled_from(list(WARPERS)), st.integers(0, 10**6), st.floats(0.05, 6))
def test_each_strategy_keeps_the_tokens_that_transformers_keeps(strategy, seed, sharpness):
    """Pitfall 5."""
    generator = torch.Generator().manual_seed(seed)
    logits = sharpness * torch.randn(3, 3000, generator=generator, dtype=torch.float64)
    limits = [1, 50, 1000, 2999] if strategy == "top-k" else [0.1, 0.4, 0.9, 0.999]
    rows, limits = torch.arange(3).repeat_interleave(4), limits * 3
    ours = {}
    for part in kept_tokens(
        logits.log_softmax(1), rows, strategy, torch.tensor(limits, dtype=torch.float64)
    ):
        ours |= {int(n): set(tokens[kept].tolist()) for n, tokens, kept in zip(*part, strict=True)}
    for sampler, (row, limit) in enumerate(zip(rows, limits, strict=True)):
        theirs = WARPERS[strategy](limit)(None, logits[row][None])[0]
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
    """Pitfall 5: with 200 tokens, a top-k of 50 underneath would show."""
    own, count = Decoding(max_tokens=1, **setting), 6000
    model = Bigrams([3] * count, size=200, sharpness=0.5)
    (outputs,) = decode(model, [Request(own, range(count))], [])
    logits = model.logits[3][None].double() / own.temperature
    if own.strategy in WARPERS:
        logits = WARPERS[own.strategy](own.limit)(None, logits)
    expected = count * logits.softmax(1)[0].numpy()
    seen = np.bincount([output[0].tokens[0] for output in outputs], minlength=200)
    assert not seen[expected == 0].any()
    assert chisquare(seen[expected > 0], expected[expected > 0]).pvalue > 0.001


def test_a_sample_depends_on_its_seed_and_prompt_alone():
    """Pitfall 2."""
    sweep = DecodeSettings.model_validate(
        {"qa-e": [{"strategy": ["nucleus", "typical"], "p": [0.3, 0.9]}, "top-k", "beam", "greedy"]}
    ).of("qa-e")
    prompts = list(range(1, 12))
    batching = sampled(prompts, *sweep)
    for setting, outputs in zip(sweep, batching, strict=True):
        assert outputs == [sampled([prompt], setting)[0][0] for prompt in prompts]
    assert sampled(prompts, sweep[1], seeds=range(50, 61)) != batching[1:2]


def test_settings_that_agree_share_their_forward_passes():
    alone, batching = Bigrams([1, 2]), Bigrams([1, 2])
    greedy = Request(Decoding(strategy="greedy", max_tokens=9), [1, 2])
    narrow = Request(Decoding(strategy="top-k", k=1, max_tokens=9), [1, 2])
    (first,) = decode(alone, [greedy], [0])
    assert decode(batching, [greedy, narrow, greedy], [0]) == [first] * 3
    assert batching.rows == alone.rows
