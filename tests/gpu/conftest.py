from contextlib import nullcontext

import pytest

from tests.gpu.card import KIND, Card
from tests.gpu.pretend_cuda import pretend_cuda


@pytest.fixture(scope="session", autouse=True)
def device_is_named():
    if KIND is None:
        pytest.skip("set VQALAB_TEST_DEVICE to cuda, pretend or cpu")
    assert KIND in ("cuda", "pretend", "cpu")


@pytest.fixture
def card():
    """The device under test, for a test that computes in this process."""
    with pretend_cuda() if KIND == "pretend" else nullcontext():
        yield Card()
