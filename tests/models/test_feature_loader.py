"""These tests check the GPU's fast path, as far as a CPU can run it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqalab.models.classifier.feature_loader import FeatureLoader
from vqalab.store.arrays import MappedRows

GRIDS = np.arange(120, dtype=np.float16).reshape(20, 3, 2)
ROWS = np.random.default_rng(0).permutation(20)[:10]
batches = st.lists(st.lists(st.integers(0, 9), min_size=1).map(np.array), max_size=8)


@pytest.fixture(scope="module")
def grids(tmp_path_factory):
    np.save(file := tmp_path_factory.mktemp("feed") / "grids.npy", GRIDS)
    return MappedRows([file])


@given(batches, batches, st.sampled_from([119, 120]))
def test_the_loader_gives_the_stored_features_whatever_was_prefetched(grids, planned, others, room):
    loader = FeatureLoader(grids, ROWS, "cpu")
    loader.keep_on_device(room)
    assert loader.is_resident == (room == 120)
    loader.prefetch(planned)
    for images in (*planned[:2], *others, *planned[2:]):
        np.testing.assert_array_equal(loader[images], GRIDS[ROWS[images]])
