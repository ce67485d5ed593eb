from contextlib import nullcontext

import pytest

from tests.gpu.card import KIND, Card
from tests.gpu.pretend_cuda import pretend_cuda
from tests.gpu.pretend_machine import environment_with_cards
from vqalab.cluster.connection import environment


@pytest.fixture(scope="session", autouse=True)
def machine(tmp_path_factory):
    """Prepare the environment that Ray inherits, so these tests need a session of their own."""
    if KIND is None:
        pytest.skip("set VQALAB_TEST_DEVICE to cuda, pretend or cpu")
    assert KIND in ("cuda", "pretend", "cpu")
    variables = {"HF_HUB_OFFLINE": "1"}
    if KIND == "pretend":
        variables |= environment_with_cards(tmp_path_factory.mktemp("programs"))
    with environment(variables):
        yield


@pytest.fixture
def card():
    """The device under test, for a test that computes in this process."""
    with pretend_cuda() if KIND == "pretend" else nullcontext():
        yield Card()
