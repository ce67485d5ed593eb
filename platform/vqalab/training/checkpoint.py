"""Saving a training run's state while it goes on, so that any number of workers can resume it.

A checkpoint is one safetensors file. Under FSDP each worker writes its shard to a folder beside
that file, which holds no tensors and is replaced once all shards are there.
`torch.distributed.checkpoint` is not used, because it keeps its metadata in a pickle, and nothing
in a workspace is ever unpickled.
"""

import json
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from vqalab.store.paths import StoragePath
from vqalab.store.workspace import shards_of
from vqalab.training.parallel import WorkerGroup
from vqalab.training.state import TrainingState
from vqalab.training.weights import shard_of


class _Saving(NamedTuple):
    written: Future[None]
    numbers: str
    shards: list[str]


class Checkpointer:
    """Writes and reads one training's checkpoint. Every worker must make the same calls.

    Leaving it as a context waits for the checkpoint that is being written.
    """

    def __init__(self, file: StoragePath, workers: WorkerGroup, *, is_sharded: bool) -> None:
        self._file, self._folder = file, shards_of(file)
        self._workers, self._is_sharded = workers, is_sharded
        self._writer = ThreadPoolExecutor(1)
        self._saving: _Saving | None = None
        self.has_part_to_save = is_sharded or workers.rank == 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        with self._writer:
            if error_type is None:  # After an error, the other workers may never answer.
                self.commit()

    def save(self, state: TrainingState) -> None:
        """Copy the state to the CPU, and start writing it in the background."""
        self.commit()
        if not self.has_part_to_save:
            return
        file, shards, count = self._file, [], self._workers.count
        if self._is_sharded:
            shards = [f"{state.step}-{rank}-of-{count}.safetensors" for rank in range(count)]
            file = self._folder / shards[self._workers.rank]
        numbers = json.dumps(state.numbers() | {"shards": shards})
        written = self._writer.submit(_write, file, numbers, state.tensors())
        self._saving = _Saving(written, numbers, shards)

    def commit_if_written(self) -> None:
        """Commit the checkpoint that is being saved, if that takes no waiting."""
        if self._saving:
            is_writing = not self._saving.written.done()
            if not (self._workers.sum(is_writing) if self._is_sharded else is_writing):
                self.commit()

    def commit(self) -> None:
        """Wait for the checkpoint that is being saved, and make it the one to resume from."""
        saving, self._saving = self._saving, None
        if saving is None:
            return
        saving.written.result()
        if self._is_sharded:
            self._workers.wait_for_all()
            if self._workers.rank == 0:
                _write(self._file, saving.numbers, {})
                for entry in self._folder.entries():
                    if entry.name not in saving.shards:
                        (self._folder / entry.name).remove()
            self._workers.wait_for_all()  # Or the next shards could be taken for old ones.

    def restore(self, state: TrainingState, last_step: int) -> None:
        """Continue from the checkpoint, unless it is missing, damaged or past `last_step`."""
        saved = None
        with ExitStack() as open_files:
            try:
                numbers, tensors = _read(self._file, open_files)
                if numbers["progress"][0] <= last_step:
                    saved = numbers, self._this_workers_part(numbers, tensors, open_files)
            except (FileNotFoundError, SafetensorError):
                pass
        # If one worker's shard is damaged, all of them start again.
        if not self._workers.sum(saved is None) and saved:
            state.load(*saved)

    def _this_workers_part(
        self, numbers: dict[str, Any], tensors: dict[str, Tensor], open_files: ExitStack
    ) -> dict[str, Tensor]:
        workers, names = self._workers, numbers.get("shards", [])
        rank, count = (workers.rank, workers.count) if self._is_sharded else (0, 1)
        if len(names) == count:  # It was saved by as many workers, so one shard is all it needs.
            names, rank, count = [names[rank]], 0, 1
        shards = [_read(self._folder / name, open_files)[1] for name in names] or [tensors]
        part = {}
        for name, first in shards[0].items():
            if self.has_part_to_save or not name.startswith("best/"):
                whole = torch.cat([shard[name] for shard in shards]) if first.dim() else first
                part[name] = shard_of(whole, rank, count).clone()
        return part


def _write(file: StoragePath, numbers: str, tensors: dict[str, Tensor]) -> None:
    with file.atomic_write() as temporary:
        save_file(tensors, temporary, {"state": numbers, "checksum": _checksum(numbers, tensors)})


def _read(file: StoragePath, open_files: ExitStack) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return a file's numbers and tensors. The tensors are mapped, and take no memory yet."""
    file.refresh()
    copy = open_files.enter_context(file.local_copy())
    saved = open_files.enter_context(safe_open(copy, "pt"))
    header = saved.metadata()
    tensors = {key: saved.get_tensor(key) for key in saved.keys()}  # noqa: SIM118 (not a dictionary)
    # Up to vqalab 0.3, a checkpoint had no checksum.
    if header.get("checksum") not in (None, _checksum(header["state"], tensors)):
        raise SafetensorError(f"{file} is damaged")
    return json.loads(header["state"]), tensors


def _checksum(numbers: str, tensors: dict[str, Tensor]) -> str:
    value = zlib.crc32(numbers.encode())
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, value)
    return str(value)
