"""Arrays too large for memory: written in pieces, read by row."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

# Pages read through a map stay in the process's resident size until the map is closed.
_REMAP_AFTER_BYTES = 256 * 2**20


class ArrayWriter:
    """Appends rows to a `.npy` file. A full disk raises here; through a map it would kill us."""

    def __init__(self, file: Path, rows: int) -> None:
        self._file, self._rows = file, rows

    def append(self, rows: np.ndarray) -> None:
        with self._file.open("ab") as stream:
            if stream.tell() == 0:
                header = np.lib.format.header_data_from_array_1_0(rows)
                header |= {"shape": (self._rows, *rows.shape[1:]), "fortran_order": False}
                np.lib.format.write_array_header_1_0(stream, header)
            stream.write(rows.tobytes())


class MappedRows:
    """The rows of several `.npy` files, memory-mapped, as one array."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files
        self._maps: dict[int, np.ndarray] = {}
        self._bytes_read = 0
        self._starts = np.cumsum([0, *(len(_mapped(file)) for file in files)])
        first = _mapped(files[0])
        self.row_shape: tuple[int, ...] = first.shape[1:]
        self._dtype: np.dtype[Any] = first.dtype

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if self._bytes_read > _REMAP_AFTER_BYTES:
            self._maps.clear()
            self._bytes_read = 0
        if len(self._files) == 1:
            result = self._map(0)[rows]
        else:
            result = np.empty((len(rows), *self.row_shape), self._dtype)
            files = np.searchsorted(self._starts, rows, side="right") - 1
            places = zip(files.tolist(), (rows - self._starts[files]).tolist(), strict=True)
            for position, (file, offset) in enumerate(places):
                result[position] = self._map(file)[offset]
        self._bytes_read += result.nbytes
        return result

    def _map(self, file: int) -> np.ndarray:
        if file not in self._maps:
            self._maps[file] = _mapped(self._files[file])
        return self._maps[file]


def _mapped(file: Path) -> np.ndarray:
    # A plain view skips np.memmap's Python-level indexing.
    return np.load(file, mmap_mode="r").view(np.ndarray)
