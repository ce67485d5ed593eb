"""Keeping one model loaded in a worker's process, for the next piece or shard that needs it."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass
class _Slot:
    user: object = None
    """The function of the latest stage that ran a network."""
    is_open: bool = False
    key: object = None
    model: Any = None


_slot = _Slot()


@contextmanager
def reusing_model(user: object) -> Iterator[None]:
    """Let `cached_model` keep a model after the block, for the next block of the same `user`.

    Any other user, such as a training, first gets the memory back.
    """
    if user != _slot.user:
        release_model()
    _slot.user, _slot.is_open = user, True
    try:
        yield
    except BaseException:  # Memory may be what it lacked.
        release_model()
        raise
    finally:
        _slot.is_open = False


def cached_model[Model](key: object, load: Callable[[], Model]) -> Model:
    """Return `load()`, or the model that an equal `key` loaded last.

    `key` must hold all that decides the model. With None, or outside `reusing_model`, nothing is
    kept.
    """
    if not _slot.is_open:
        return load()
    if key is not None and key == _slot.key:
        return _slot.model
    release_model()
    model = load()
    if key is not None:
        _slot.key, _slot.model = key, model
    return model


def release_model() -> None:
    """Free the kept model's memory, on a GPU too."""
    if _slot.key is None:
        return
    _slot.key = _slot.model = None
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
