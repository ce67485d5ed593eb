import pytest

from tests.lab import UMAE_STUDY


@pytest.fixture
def umae(lab):
    lab.study.write_text(UMAE_STUDY)
    return lab
