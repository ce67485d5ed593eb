"""One part's questions, opened for a network, and batches of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from vqalab.data.tokens import Sequences, Tokens
from vqalab.devices.transfer import to_device
from vqalab.metrics.accuracy import credit, weighted
from vqalab.models.classifier.feature_loader import FeatureFeed, room_on
from vqalab.models.family import Inputs
from vqalab.store.arrays import MappedRows
from vqalab.training.batching import batches, places_in_runs
from vqalab.training.dropout import Dropout, Noise

OUTPUTS = "outputs.npy"
INFERENCE_BATCH = 256
_Derived = TypeVar("_Derived")


class Questions:
    """Loads each of `inputs` when it is first used."""

    def __init__(
        self, inputs: Inputs, device: str, vocabulary: Mapping[str, int] | None = None
    ) -> None:
        self.inputs, self.device = inputs, device
        self.vocabulary = vocabulary or {}
        """Train's numbers of the words, for a network that learns their embeddings."""
        self._derived: dict[object, Any] = {}
        self.loaded_sequences: dict[str, Sequences] = {}
        self._outputs: dict[str, MappedRows] = {}

    def __len__(self) -> int:
        return self.table.num_rows

    @cached_property
    def table(self) -> pa.Table:
        return self.inputs["rows"].read().combine_chunks()

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens.load(self.inputs["tokens"])

    @cached_property
    def word_vectors(self) -> Tensor:
        return self.tensor(self.inputs["vectors"].array("vectors"))

    @cached_property
    def images(self) -> np.ndarray | None:
        """Each row's image, numbered within this part."""
        return self._encoded_images.indices.to_numpy() if "features" in self.inputs else None

    @cached_property
    def feature_rows(self) -> np.ndarray:
        return self.inputs["features"].rows_of(self._encoded_images.dictionary.to_pylist())

    @cached_property
    def feed(self) -> FeatureFeed:
        return FeatureFeed(self.inputs["features"].grids, self.feature_rows, self.device)

    def expect(self, upcoming: Iterable[np.ndarray]) -> None:
        """The rows of the next batches. On a CPU, reading ahead would only take its time."""
        if self.device != "cpu" and (images := self.images) is not None:
            self.feed.expect(np.unique(images[rows]) for rows in upcoming)

    @property
    def region_shape(self) -> tuple[int, ...]:
        """[regions, channels]"""
        return self.inputs["features"].grids.row_shape

    @cached_property
    def _encoded_images(self) -> pa.DictionaryArray:
        return self.table["image"].combine_chunks().dictionary_encode()

    def references(self, rows: np.ndarray) -> Iterable[tuple[list[str], list[float] | None]]:
        """Each row's answers, and their weights where the data states them."""
        names = [name for name in ("answers", "weights") if name in self.table.column_names]
        columns = self.table.select(names).take(rows).to_pydict()
        return zip(columns["answers"], columns.get("weights", [None] * len(rows)), strict=True)

    def derived(self, function: Callable[["Questions"], _Derived]) -> _Derived:
        """What `function` works out for the whole part, once."""
        if function not in self._derived:
            self._derived[function] = function(self)
        return self._derived[function]

    @cached_property
    def train_numbers(self) -> np.ndarray:
        """Of this part's words. One that train lacks becomes 0, the zero vector."""
        return np.array([self.vocabulary.get(word, 0) for word in self.tokens.words], np.int64)

    def vectors_of(self, words: Tensor) -> Tensor:
        return torch.nn.functional.embedding(words, self.word_vectors)

    def sequences(self, name: str) -> Sequences:
        """The rows of numbers that the input `name` saved under that name."""
        if name not in self.loaded_sequences:
            self.loaded_sequences[name] = Sequences.load(self.inputs[name], name)
        return self.loaded_sequences[name]

    def outputs(self, name: str) -> MappedRows:
        """The saved outputs of the frozen network `name`."""
        if name not in self._outputs:
            self._outputs[name] = MappedRows([self.inputs[name] / OUTPUTS])
        return self._outputs[name]

    def tensor(self, array: np.ndarray) -> Tensor:
        return to_device(array, self.device)

    def in_order(self, size: int = INFERENCE_BATCH) -> Iterator["Batch"]:
        """Every row, without dropout."""
        self.expect(upcoming := batches(np.arange(len(self)), size))
        for rows in upcoming:
            yield Batch(self, rows, Noise())


@dataclass(frozen=True)
class Regions:
    """A batch's images. Each appears once, however many questions ask about it."""

    features: Tensor
    """[images, regions, channels]"""
    of_question: Tensor
    """[questions] into the first axis of `features`."""
    seats: Tensor
    """[questions] into a flat [images, seats per image] layout, one seat for each question."""
    seats_per_image: int
    drop: Dropout

    def weighted_sums(self, values: Tensor, weights: Tensor) -> Tensor:
        """Each question's `weights` over its image's `values`, without copying those for it."""
        seated = weights.new_zeros(len(values) * self.seats_per_image, weights.shape[1])
        seated = seated.index_copy_(0, self.seats, weights).unflatten(0, (len(values), -1))
        return (seated @ values).flatten(0, 1).index_select(0, self.seats)


@dataclass(frozen=True)
class Batch:
    questions: Questions
    rows: np.ndarray
    noise: Noise

    @cached_property
    def drop(self) -> Dropout:
        """Dropout for tensors with one entry for each question."""
        return self.noise.dropout(self.rows)

    @cached_property
    def regions(self) -> Regions:
        questions = self.questions
        assert questions.images is not None, "this stage was given no features"
        images, of_question = np.unique(questions.images[self.rows], return_inverse=True)
        order = np.argsort(of_question, kind="stable")
        turn = np.empty_like(order)
        turn[order] = places_in_runs(of_question[order])
        seats_per_image = int(turn.max()) + 1
        # Autocast would convert them again; but a CPU goes from float16 to bfloat16 slowly.
        is_mixed = questions.device != "cpu" and torch.is_autocast_enabled("cuda")
        dtype = torch.get_autocast_dtype("cuda") if is_mixed else torch.float32
        return Regions(
            features=questions.feed[images].to(dtype),
            of_question=questions.tensor(of_question),
            seats=questions.tensor(of_question * seats_per_image + turn),
            seats_per_image=seats_per_image,
            drop=self.noise.dropout(images, stream=1),
        )

    def distinct_words(self, form: str) -> tuple[Tensor, Tensor, Tensor]:
        """The vectors of the batch's distinct words; then as `words`, but numbered by those."""
        words, lengths = getattr(self.questions.tokens, form).padded(self.rows)
        distinct, numbers = np.unique(words, return_inverse=True)
        tensor = self.questions.tensor
        return self.questions.vectors_of(tensor(distinct)), tensor(numbers), tensor(lengths)

    def words(self, form: str) -> tuple[Tensor, Tensor]:
        """Train's numbers [questions, words] of the `full` or `main` question, and its length."""
        questions = self.questions
        words, lengths = getattr(questions.tokens, form).padded(self.rows)
        return questions.tensor(questions.train_numbers[words]), questions.tensor(lengths)

    def word_vectors(self, form: str) -> Tensor:
        """Pretrained vectors [questions, words, width], also of words that train lacks."""
        return self.questions.vectors_of(self.padded(getattr(self.questions.tokens, form))[0])

    @property
    def lengths(self) -> Tensor:
        """Of the full questions, on the CPU."""
        full = self.questions.tokens.full
        return torch.from_numpy(full.ends[self.rows] - full.starts[self.rows]).clamp(min=1)

    def padded(self, sequences: Sequences, fill: int = 0) -> tuple[Tensor, Tensor]:
        values, lengths = sequences.padded(self.rows, fill)
        return self.questions.tensor(values), self.questions.tensor(lengths)

    def take(self, per_row: Any) -> Tensor:
        """This batch's rows of an array over the whole part."""
        return self.questions.tensor(per_row[self.rows])

    def outputs(self, name: str) -> Tensor:
        return self.take(self.questions.outputs(name)).float()

    def credits(self, answers: Sequence[str], chosen: Tensor) -> Tensor:
        """The VQA accuracy of each row's `chosen` one of `answers`."""
        pairs = zip(chosen.tolist(), self.questions.references(self.rows), strict=True)
        return torch.tensor([weighted(credit, answers[number], *given) for number, given in pairs])


class QuestionObjective:
    """The start of an objective for the training loop; subclasses add `loss` and `score`."""

    def __init__(self, questions: Questions, trainable: np.ndarray, scorable: np.ndarray) -> None:
        self.questions = questions
        self.images = questions.images
        self.training_rows = np.flatnonzero(trainable)
        self.validation_rows = np.flatnonzero(scorable)

    def expect(self, upcoming: Iterable[np.ndarray], gpu_share: float) -> None:
        questions = self.questions
        if questions.device != "cpu" and self.images is not None:
            questions.feed.keep_if_within(room_on(questions.device, gpu_share))
        questions.expect(upcoming)

    def batch(self, rows: np.ndarray, noise: Noise) -> Batch:
        return Batch(self.questions, rows, noise)
