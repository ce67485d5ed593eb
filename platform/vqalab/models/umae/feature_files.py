"""How a shard of the stage `vision` keeps its features.

Those of square images are one array [images, regions, channels]. Ragged ones lie end to end in a
plain file, beside a list of each image's size and number of regions.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vqalab.data.features import FEATURES, FeatureReader
from vqalab.models.umae.backbones.features import Features, RaggedFeatures, Size
from vqalab.store.arrays import ArrayWriter
from vqalab.store.artefact import Artefact, Draft

_RAGGED = "regions.bin"


def write_features(output: Draft, ids: Sequence[str], batches: Iterable[Features]) -> None:
    """Save the features of the images `ids`, which come in batches on the CPU."""
    writer, shapes = ArrayWriter(output / FEATURES, len(ids)), []
    for features in batches:
        if isinstance(features, Tensor):
            writer.append(_as_array(features))
            continue
        with (output / _RAGGED).open("ab") as stream:
            stream.write(_as_array(features.values).tobytes())
        for size, regions in zip(features.sizes, features.regions, strict=True):
            shapes.append([*size, regions, features.values.shape[1]])
    if shapes:
        output.save_json("shapes", shapes)
    output.save_json("images", ids)


def feature_reader(stored: FeatureReader, dtype: torch.dtype) -> Callable[[np.ndarray], Features]:
    """Return a function that reads the features at the rows that `stored.rows_of` gives."""
    if _RAGGED not in stored.shards[0].manifest["files"]:
        grids = stored.grids
        return lambda rows: torch.as_tensor(grids[rows]).view(dtype)
    entries = [entry for shard in stored.shards for entry in _entries(shard)]
    return partial(_read_ragged, entries, dtype)


class _Entry(NamedTuple):
    file: Path
    first_region: int
    regions: int
    channels: int
    size: Size


def _entries(shard: Artefact) -> Iterator[_Entry]:
    file, start = shard / _RAGGED, 0
    for width, height, regions, channels in shard.json("shapes"):
        yield _Entry(file, start, regions, channels, (width, height))
        start += regions


def _read_ragged(entries: Sequence[_Entry], dtype: torch.dtype, rows: np.ndarray) -> Features:
    wanted = [entries[row] for row in rows]
    regions, sizes = [entry.regions for entry in wanted], [entry.size for entry in wanted]
    values = torch.empty(sum(regions), wanted[0].channels, dtype=dtype)
    for entry, part in zip(wanted, values.split(regions), strict=True):
        with entry.file.open("rb") as stream:
            stream.seek(entry.first_region * entry.channels * dtype.itemsize)
            stream.readinto(_as_array(part))
    return RaggedFeatures(values, regions, sizes)


def _as_array(values: Tensor) -> np.ndarray:
    # NumPy has no bfloat16, so its bits are kept as integers.
    return (values.view(torch.int16) if values.dtype == torch.bfloat16 else values).numpy()
