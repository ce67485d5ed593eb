"""`format_1.zip` holds a study, its data and its workspace, as vqalab 0.3.0 wrote them."""

import json
import shutil
from pathlib import Path

import pytest

from tests.lab import Lab, computed
from vqalab.api import studies

# The changelog's upgrade step.
EARLIER_DEFAULTS = """\
data.validation: changing-priors
data.validation_share: 0.1
train.dropout: 0.5
train.batch_size: 128
model.sigmoid_start: even
model.negatives: cluster
variants.updn.model.sigmoid_start: even
"""


@pytest.fixture
def stored(fixtures, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path)
    # The backbone's weights are seeded, and left out of the archive for their size.
    shutil.copy(fixtures / "backbone" / "model.safetensors", tmp_path / "backbone")
    (lab := Lab(tmp_path)).add(EARLIER_DEFAULTS)
    return lab


def scores(records):
    return {(record["variant"], record["split"]): record["metrics"] for record in records}


def test_a_workspace_of_format_1_gives_its_results_without_training(stored):
    recorded = json.loads((stored.workspace / "studies/tiny/results.json").read_bytes())["results"]
    assert set(computed(stored.compute())) <= {"read", "split"}
    assert scores(stored.results().records) == scores(recorded) and len(recorded) == 12


def test_gc_keeps_the_models_of_a_copied_workspace_of_format_1(stored):
    assert not studies.gc(stored.workspace).items
