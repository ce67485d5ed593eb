import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import vqalab
from tests.lab import PAIR, STUDY, UMAE_STUDY, Lab, write_fixtures
from tests.tiny_vlms import WRITERS
from vqalab.cluster.connection import connected
from vqalab.metrics.text.java import what_is_missing

# On tiny networks more threads gain nothing, and on a busy machine they crawl.
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

# A background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# For the tests' own S3 server. Set here, since Ray's workers inherit it when Ray starts.
S3_KEY = {"accessKey": "test", "secretKey": "only-for-tests"}
os.environ |= {
    "AWS_ACCESS_KEY_ID": S3_KEY["accessKey"],
    "AWS_SECRET_ACCESS_KEY": S3_KEY["secretKey"],
    "AWS_EC2_METADATA_DISABLED": "true",
}


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def real_data():
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("VQALAB_TEST_DATA", default)).resolve()
    if not folder.is_dir():
        unavailable(f"no real test data at {folder}; set VQALAB_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def with_java():
    if reason := what_is_missing(for_spice=False):
        unavailable(reason)


@pytest.fixture(scope="session")
def with_spice():
    if reason := what_is_missing(for_spice=True):
        unavailable(f"SPICE {reason}")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        unavailable("no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def without_java(monkeypatch, tmp_path):
    for name in ("PATH", "JAVA_HOME", "VQALAB_CACHE"):
        monkeypatch.setenv(name, str(tmp_path / "empty"))


@pytest.fixture
def slurm_commands(tmp_path, monkeypatch):
    """A folder on the PATH with stand-ins for SLURM's commands, which record their calls."""
    (commands := tmp_path / "bin").mkdir()
    sinfo = "gpu:4 64000 200000"  # the nodes' GPUs and their megabytes, whichever is asked for
    replies = {"sbatch": "7", "sinfo": sinfo, "squeue": "7 PENDING", "scontrol": ""}
    for name, reply in replies.items():
        script = f'#!/bin/sh\necho "$@" >> "{commands}/{name}.calls"\nprintf "{reply}"\n'
        (commands / name).write_text(script)
        (commands / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{commands}:{os.environ['PATH']}")
    return commands


@pytest.fixture(scope="session")
def ray_running():
    with connected():
        yield


@pytest.fixture(scope="session")
def fixtures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fixtures")
    write_fixtures(folder)
    return folder


@pytest.fixture(scope="session")
def vlm(tmp_path_factory):
    """Return a function from a name in `tiny_vlms.WRITERS` to that model's folder."""
    folder = tmp_path_factory.mktemp("vlms")

    def written(name):
        if not (folder / name).exists():
            WRITERS[name](folder / name)
        return folder / name

    return written


@pytest.fixture
def lab(fixtures, tmp_path):
    shutil.copytree(fixtures, tmp_path, dirs_exist_ok=True)
    return Lab(tmp_path)


@pytest.fixture(scope="session")
def scene(fixtures):
    return fixtures / "data" / "images" / "0000059.png"


@pytest.fixture(scope="session")
def bundles(fixtures, tmp_path_factory):
    """A folder with the bundles `san`, `both` and `umae`."""
    lab = Lab(shutil.copytree(fixtures, tmp_path_factory.mktemp("bundles") / "lab"))
    for study, variants in ((STUDY + PAIR, ["san", "both"]), (UMAE_STUDY, ["umae"])):
        lab.study.write_text(study)
        lab.compute()
        for name in variants:
            vqalab.export(lab.study, name, lab.folder.parent / name, workspace=lab.workspace)
    return lab.folder.parent
