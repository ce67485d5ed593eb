"""Keeps the features of recent images, so that each image is encoded once."""

import sys
import threading
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vqalab.data.image_decoding import decode_image
from vqalab.errors import InputError
from vqalab.models.predictor import ImageEncoder

DEFAULT_CACHE_MB = 512
_ENTRY_OVERHEAD_BYTES = 500  # This allows for an entry's key and bookkeeping.

_Results = dict[str, Any]
"""For each image's id, either its features by encoder or the `InputError` from reading it."""


class FeatureCache:
    """A least-recently-used cache of image features, which threads may share.

    Attributes:
        capacity: The most bytes that it keeps.
        size: The bytes that it holds now.
        counts: How many lookups were a `hit`, and how many a `miss`.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity, self.size = capacity, 0
        self.counts = Counter[str]()
        self._entries: OrderedDict[tuple[ImageEncoder, str], Any] = OrderedDict()
        self._entries_lock = threading.Lock()
        self._encoder_locks: dict[ImageEncoder, threading.Lock] = defaultdict(threading.Lock)

    def encode(self, encoders: Sequence[ImageEncoder], images: Mapping[str, bytes]) -> _Results:
        """Return every encoder's features for each image, computing those that are not cached.

        `images` maps each image's id to its file's bytes. An image that cannot be read gets its
        error in place of features, and does not affect the others.
        """
        results: _Results = {image_id: {} for image_id in images}
        for encoder in encoders:
            readable = (key for key in images if not isinstance(results[key], InputError))
            missing = self._look_up(encoder, readable, results)
            for start in range(0, len(missing), encoder.batch_size):
                with self._encoder_locks[encoder]:
                    # Another model may have encoded these images while this one waited.
                    batch = missing[start : start + encoder.batch_size]
                    batch = self._look_up(encoder, batch, results)
                    self._compute(encoder, {key: images[key] for key in batch}, results)
        return results

    def _look_up(self, encoder: ImageEncoder, ids: Iterable[str], results: _Results) -> list[str]:
        """Copy these images' cached features into `results`, and return the ids that had none."""
        missing = []
        with self._entries_lock:
            for image_id in ids:
                if (encoder, image_id) in self._entries:
                    self._entries.move_to_end((encoder, image_id))
                    results[image_id][encoder] = self._entries[encoder, image_id]
                    self.counts["hit"] += 1
                else:
                    missing.append(image_id)
        return missing

    def _compute(self, encoder: ImageEncoder, images: dict[str, bytes], results: _Results) -> None:
        """Encode `images` as one batch, and put their features in `results` and in the cache."""
        inputs = {}
        for image_id, content in images.items():
            try:
                inputs[image_id] = encoder.prepare(decode_image(content, "image"))
            except InputError as error:
                results[image_id] = error
        outputs = encoder.view(list(inputs.values())) if inputs else ()
        with self._entries_lock:
            for image_id, features in zip(inputs, outputs, strict=True):
                results[image_id][encoder] = self._entries[encoder, image_id] = features
                self.size += _entry_bytes(features)
                self.counts["miss"] += 1
            while self.size > self.capacity:
                self.size -= _entry_bytes(self._entries.popitem(last=False)[1])


def _entry_bytes(features: Any) -> int:
    """Return the memory that an entry takes. Features are an array, or a list of object names."""
    size = features.nbytes if hasattr(features, "nbytes") else sum(map(sys.getsizeof, features))
    return size + _ENTRY_OVERHEAD_BYTES
