"""What the viewers made of recent images, so that each image is looked at once."""

import sys
import threading
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from vqalab.data.image_decoding import decode_image
from vqalab.errors import InputError
from vqalab.models.predictor import ImageEncoder

DEFAULT_CACHE_MB = 512
_ENTRY_BYTES = 500  # for its key and bookkeeping


class FeatureCache:
    """The least recently used go once `capacity` bytes are reached. Threads may share it."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.size = capacity, 0
        self.counts = Counter[str]()
        self._kept: OrderedDict[tuple[ImageEncoder, str], Any] = OrderedDict()
        self._bookkeeping = threading.Lock()
        self._turns: dict[ImageEncoder, threading.Lock] = defaultdict(threading.Lock)

    def of(
        self, encoders: Sequence[ImageEncoder], images: Mapping[str, bytes]
    ) -> dict[str, dict[ImageEncoder, Any] | InputError]:
        """By each image's digest. One that cannot be read gets its error, and spoils no other."""
        views: dict[str, Any] = {photo: {} for photo in images}
        for encoder in encoders:
            missing = [photo for photo in images if not self._recalled(encoder, photo, views)]
            for start in range(0, len(missing), encoder.batch_size):
                # Another model may be looking at the same images; then they are known after it.
                with self._turns[encoder]:
                    some = missing[start : start + encoder.batch_size]
                    new = [photo for photo in some if not self._recalled(encoder, photo, views)]
                    self._look(encoder, {photo: images[photo] for photo in new}, views)
        return views

    def _recalled(self, encoder: ImageEncoder, photo: str, views: dict[str, Any]) -> bool:
        if isinstance(views[photo], InputError):
            return True
        with self._bookkeeping:
            if is_kept := (encoder, photo) in self._kept:
                self._kept.move_to_end((encoder, photo))
                views[photo][encoder] = self._kept[encoder, photo]
                self.counts["hit"] += 1
        return is_kept

    def _look(
        self, encoder: ImageEncoder, images: Mapping[str, bytes], views: dict[str, Any]
    ) -> None:
        prepared = {}
        for photo, content in images.items():
            try:
                prepared[photo] = encoder.prepare(decode_image(content, "image"))
            except InputError as error:
                views[photo] = error
        results = encoder.view(list(prepared.values())) if prepared else ()
        with self._bookkeeping:
            for photo, result in zip(prepared, results, strict=True):
                views[photo][encoder] = self._kept[encoder, photo] = result
                self.size += _bytes(result)
                self.counts["miss"] += 1
            while self.size > self.capacity:
                self.size -= _bytes(self._kept.popitem(last=False)[1])


def _bytes(view: Any) -> int:
    return _ENTRY_BYTES + (
        view.nbytes if hasattr(view, "nbytes") else sum(map(sys.getsizeof, view))
    )
