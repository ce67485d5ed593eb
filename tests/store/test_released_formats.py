"""`format_1.zip` holds a study, its data and its workspace, as vqalab 0.3.0 wrote them."""

import json
import shutil
from pathlib import Path

import pytest

from tests.lab import Lab, computed
from vqalab.api import studies

# The changelog tells users to add these, to keep the results of 0.3.0.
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
def old_lab(fixtures, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path)
    # The backbone's weights are seeded, and left out of the archive for their size.
    shutil.copy(fixtures / "backbone" / "model.safetensors", tmp_path / "backbone")
    (lab := Lab(tmp_path)).add(EARLIER_DEFAULTS)
    return lab


def scores(records):
    return {(record["variant"], record["split"]): record["metrics"] for record in records}


def test_a_workspace_of_format_1_gives_its_results_without_training(old_lab):
    recorded = json.loads((old_lab.workspace / "studies/tiny/results.json").read_bytes())["results"]
    assert set(computed(old_lab.compute())) <= {"read", "split"}
    assert scores(old_lab.results().records) == scores(recorded) and len(recorded) == 12


def test_gc_keeps_the_models_of_a_copied_workspace_of_format_1(old_lab):
    assert not studies.gc(old_lab.workspace).items
