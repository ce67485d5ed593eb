import pytest

from tests.lab import UMAE_STUDY


@pytest.fixture
def umae(lab):
    """Return a lab whose study finetunes a tiny BLIP on generated scenes."""
    lab.study.write_text(UMAE_STUDY)
    return lab
