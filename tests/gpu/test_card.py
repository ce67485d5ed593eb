"""The pretend card and a real one must agree on what the other tests rely on."""

import pytest
import torch

from tests.gpu.card import GPUS

pytestmark = pytest.mark.skipif(not GPUS, reason="needs a card")
MIB = 2**20


def test_reading_a_value_waits_and_computing_does_not(card):
    values = torch.ones(8, device=card.device)
    with card.counting_waits() as waits:
        total = (values * 2).sum()
        assert not waits
        total.item()
        values.cpu()
    assert list(waits.values()) == [1, 1] and all(line.startswith(__file__) for line in waits)


def test_a_limited_card_runs_out_of_memory(card):
    with card.limited_to(64 * MIB):
        torch.empty(32 * MIB, dtype=torch.uint8, device=card.device)
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(1024 * MIB, dtype=torch.uint8, device=card.device)
    assert torch.empty(1024 * MIB, dtype=torch.uint8, device=card.device).is_cuda


def test_the_card_and_the_host_do_not_mix(card):
    values = torch.ones(8, device=card.device)
    with pytest.raises(RuntimeError, match="same device"):
        values + torch.ones(8)
    with pytest.raises(TypeError, match="numpy"):
        values.numpy()
