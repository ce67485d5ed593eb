import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from tests.lab import Lab, write_fixtures
from vqalab.cluster.connection import connected

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("VQALAB_TEST_DATA", default)).resolve()
    if not folder.is_dir():
        reason = f"no real test data at {folder}; set VQALAB_TEST_DATA"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    return folder


@pytest.fixture(scope="session")
def ray_running():
    with connected():
        yield


@pytest.fixture(scope="session")
def fixtures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fixtures")
    write_fixtures(folder)
    return folder


@pytest.fixture
def lab(fixtures, tmp_path):
    shutil.copytree(fixtures, tmp_path, dirs_exist_ok=True)
    return Lab(tmp_path)
