"""Why a model of the hub cannot be had."""

from unittest.mock import MagicMock, Mock

import huggingface_hub
import pytest
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from vqalab import InputError
from vqalab.store.pretrained import Pretrained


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
