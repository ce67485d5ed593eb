"""Why a model of the hub cannot be had."""

from unittest.mock import MagicMock, Mock

import huggingface_hub.utils
import pytest
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, RepositoryNotFoundError

from vqalab import InputError
from vqalab.store.pretrained import Pretrained, hub_client


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (GatedRepoError, "is a gated model.*HF_TOKEN"),
        (RepositoryNotFoundError, "nor a model on the hub; a private one needs HF_TOKEN"),
    ],
)
def test_a_model_that_needs_a_token_is_not_just_called_absent(monkeypatch, error, message):
    replies = [FileNotFoundError(), error("401 Client Error.", response=MagicMock())]
    monkeypatch.setattr(huggingface_hub, "snapshot_download", Mock(side_effect=replies))
    with pytest.raises(InputError, match=message):
        Pretrained.resolve("someone/model")


def test_a_hub_that_cannot_be_reached_is_not_said_to_lack_the_model(monkeypatch):
    offline = Mock(side_effect=LocalEntryNotFoundError("No connection."))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", offline)
    with pytest.raises(InputError, match="the hub cannot be reached"):
        Pretrained.resolve("someone/model")


def test_the_hubs_progress_bars_stay_out_of_a_log(monkeypatch, capsys):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    huggingface_hub.utils.enable_progress_bars()
    list(hub_client().utils.tqdm(range(3)))
    assert not capsys.readouterr().err
