"""Arrays and tables too large for memory: written in pieces, read by row."""

import mmap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

# Pages read through a map count as the process's memory, and the kernel maps far more than is
# read. So all but small arrays hand theirs back as they go; the page cache still keeps them.
_LARGEST_KEPT_MAPPED = 256 * 2**20
_RELEASE_AFTER_BYTES = 8 * 2**20
_ROWS_PER_GROUP = 1024


class ArrayWriter:
    """Appends rows to a `.npy` file that will have `rows` rows in the end.

    It does not use NumPy's `open_memmap`, since writing through a map to a full disk kills the
    process, where this raises an error.
    """

    def __init__(self, file: Path, rows: int) -> None:
        self._file, self._rows = file, rows

    def append(self, rows: np.ndarray) -> None:
        with self._file.open("ab") as stream:
            if stream.tell() == 0:
                header = np.lib.format.header_data_from_array_1_0(rows)
                header |= {"shape": (self._rows, *rows.shape[1:]), "fortran_order": False}
                np.lib.format.write_array_header_1_0(stream, header)
            stream.write(rows.tobytes())


class TableWriter:
    """Appends rows to a Parquet file in large row groups. The file is complete after `with`."""

    def __init__(self, file: Path) -> None:
        self._file, self._waiting, self._rows = file, list[pa.Table](), 0
        self._writer: pq.ParquetWriter | None = None

    def __enter__(self) -> "TableWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()
        if self._writer:
            self._writer.close()

    def append(self, rows: pa.Table) -> None:
        self._waiting.append(rows)
        self._rows += rows.num_rows
        if self._rows >= _ROWS_PER_GROUP:
            self._flush()

    def _flush(self) -> None:
        if self._waiting:
            self._writer = self._writer or pq.ParquetWriter(self._file, self._waiting[0].schema)
            self._writer.write_table(pa.concat_tables(self._waiting))
        self._waiting, self._rows = [], 0


class MappedRows:
    """The rows of several `.npy` files, memory-mapped, as one array."""

    def __init__(self, files: Sequence[Path]) -> None:
        maps = [np.load(file, mmap_mode="r") for file in files]
        self._pages = [mapped.base for mapped in maps]
        self._arrays = [mapped.view(np.ndarray) for mapped in maps]  # Plain arrays index faster.
        self._starts = np.cumsum([0, *map(len, maps)])
        self._is_large = sum(mapped.nbytes for mapped in maps) > _LARGEST_KEPT_MAPPED
        self._bytes_read = 0
        self.row_shape: tuple[int, ...] = maps[0].shape[1:]

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """Return a copy of these rows, with shape (len(rows), *row_shape)."""
        if len(self._arrays) == 1:
            result = self._arrays[0][rows]
        else:
            result = np.empty((len(rows), *self.row_shape), self._arrays[0].dtype)
            files = np.searchsorted(self._starts, rows, side="right") - 1
            offsets = (rows - self._starts[files]).tolist()
            for position, (file, offset) in enumerate(zip(files.tolist(), offsets, strict=True)):
                result[position] = self._arrays[file][offset]
        self._bytes_read += result.nbytes
        if self._is_large and self._bytes_read > _RELEASE_AFTER_BYTES:
            for pages in self._pages:
                pages.madvise(mmap.MADV_DONTNEED)
            self._bytes_read = 0
        return result
