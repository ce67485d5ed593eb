"""Building batches from plain arrays. `stored.py` and `predictor.py` supply the arrays."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from vqalab.data.tokens import Sequences, Tokens, round_up
from vqalab.devices.transfer import to_device
from vqalab.models.classifier.batch import Batch, QuestionText, Regions
from vqalab.models.classifier.feature_loader import FeatureLoader, room_on
from vqalab.models.classifier_family import PREDICTION_BATCH
from vqalab.store.row_pieces import ALL_ROWS, RowRange
from vqalab.training.batching import places_in_runs
from vqalab.training.dropout import Noise

_NO_DROPOUT = Noise()
# `few_shapes` rounds sizes up to these multiples. That of the images grows with the batch.
_WORDS_MULTIPLE, _SLOTS_MULTIPLE = 4, 16
_LEAST_IMAGES_MULTIPLE, _QUESTIONS_PER_IMAGES_MULTIPLE = 4, 16


@dataclass
class Questions:
    """A list of questions, any rows of which can be made into a `Batch`."""

    tokens: Tokens
    device: str
    vocabulary: Mapping[str, int] | None = None
    """The id of each word of train, for a network that learns embeddings."""
    word_vectors: np.ndarray | None = None
    """The pretrained vector of each of `tokens.words`."""
    images: np.ndarray | None = None
    """Each question's image, as an index into `features`."""
    features: FeatureLoader | None = None

    def batch(self, rows: np.ndarray, fields: Collection[str], noise: Noise = _NO_DROPOUT) -> Batch:
        """Return the questions at `rows`, with the `fields` that `fields_read_by` describes."""
        few_shapes = "few_shapes" in fields
        forms = [form for form in ("full", "main") if form in fields]
        texts = {
            form: self._text(rows, form, "distinct_words" in fields, few_shapes) for form in forms
        }
        regions = self._regions(rows, noise, few_shapes) if "regions" in fields else None
        extras = {}
        if "layouts" in fields:
            extras["layouts"] = self.tensor(self._layouts[rows])
        if "extracted" in fields:
            extras["extracted"] = self._vectors_of(_padded(self.extracted, rows, few_shapes)[0])
        return Batch(texts, regions, extras, noise.dropout(rows))

    def tensor(self, array: np.ndarray) -> Tensor:
        """Return `array` on the device, without waiting for the device."""
        return to_device(array, self.device)

    def in_order(
        self, batch_size: int = PREDICTION_BATCH, piece: RowRange = ALL_ROWS
    ) -> list[np.ndarray]:
        """Return the rows of each batch of a single pass, and start reading their features."""
        upcoming = piece.batches(np.arange(len(self.tokens.full)), batch_size)
        self.prefetch(upcoming)
        return upcoming

    def prefetch(self, upcoming: Iterable[np.ndarray], gpu_share: float | None = None) -> None:
        """Start reading the features of the batches with these rows.

        With `gpu_share`, all the features stay on the GPU if they fit into that share of it.
        """
        images = self.images
        # On a CPU, reading ahead would only take time from the network.
        if self.device == "cpu" or images is None or self.features is None:
            return
        if gpu_share is not None:
            self.features.keep_on_device(room_on(self.device, gpu_share))
        self.features.prefetch(np.unique(images[rows]) for rows in upcoming)

    @cached_property
    def extracted(self) -> Sequences:
        """The words that GVQA's concept extractor takes from each question."""
        # The tagger is slow to import, and most networks do not need it.
        from vqalab.models.classifier.grammar import extract_words

        return extract_words(self.tokens)

    @cached_property
    def _layouts(self) -> np.ndarray:
        from vqalab.models.classifier.grammar import layout_ids

        return layout_ids(self.tokens, self.vocabulary or {})

    @cached_property
    def _train_ids(self) -> np.ndarray:
        """The id in train's vocabulary of each of `tokens.words`, or 0 where train lacks it."""
        assert self.vocabulary is not None
        return np.array([self.vocabulary.get(word, 0) for word in self.tokens.words], np.int64)

    @cached_property
    def _vector_table(self) -> Tensor:
        return to_device(self.word_vectors, self.device)

    def _vectors_of(self, words: np.ndarray) -> Tensor:
        return torch.nn.functional.embedding(self.tensor(words), self._vector_table)

    def _text(
        self, rows: np.ndarray, form: str, distinct_words: bool, few_shapes: bool
    ) -> QuestionText:
        words, lengths = _padded(getattr(self.tokens, form), rows, few_shapes)
        word_ids = vectors = vector_ids = None
        if self.vocabulary is not None:
            word_ids = self.tensor(self._train_ids[words])
        if distinct_words and few_shapes:  # The number of distinct words would vary.
            positions = torch.arange(words.size, device=self.device).view(words.shape)
            vectors, vector_ids = self._vectors_of(words.ravel()), positions
        elif distinct_words:
            distinct, inverse = np.unique(words, return_inverse=True)
            vectors, vector_ids = self._vectors_of(distinct), self.tensor(inverse)
        elif self.word_vectors is not None:
            vectors, vector_ids = self._vector_table, self.tensor(words)
        cpu_lengths = torch.from_numpy(lengths)
        return QuestionText(self.tensor(lengths), cpu_lengths, word_ids, vectors, vector_ids)

    def _regions(self, rows: np.ndarray, noise: Noise, few_shapes: bool) -> Regions | None:
        if self.images is None or self.features is None:
            return None
        images, of_question = np.unique(self.images[rows], return_inverse=True)
        order = np.argsort(of_question, kind="stable")
        slot_in_image = np.empty_like(order)
        slot_in_image[order] = places_in_runs(of_question[order])
        slots_per_image = int(slot_in_image.max()) + 1
        # On a GPU, autocast would convert float32 features again. A CPU takes float32, because
        # it converts float16 to bfloat16 slowly.
        is_mixed = self.device != "cpu" and torch.is_autocast_enabled("cuda")
        dtype = torch.get_autocast_dtype("cuda") if is_mixed else torch.float32
        features = self.features[images].to(dtype)
        if few_shapes:  # No question asks about the added images, so they change no gradient.
            slots_per_image = round_up(slots_per_image, _SLOTS_MULTIPLE)
            multiple = max(len(rows) // _QUESTIONS_PER_IMAGES_MULTIPLE, _LEAST_IMAGES_MULTIPLE)
            added = round_up(len(images), multiple) - len(images)
            features = torch.nn.functional.pad(features, (0, 0, 0, 0, 0, added))
            images = np.append(images, np.zeros(added, images.dtype))
        return Regions(
            features=features,
            of_question=self.tensor(of_question),
            slots=self.tensor(of_question * slots_per_image + slot_in_image),
            slots_per_image=slots_per_image,
            drop=noise.dropout(images, stream=1),
        )


def _padded(words: Sequences, rows: np.ndarray, few_shapes: bool) -> tuple[np.ndarray, np.ndarray]:
    return words.padded(rows, multiple=_WORDS_MULTIPLE if few_shapes else 1)
