"""The tensors that a classifier's network receives."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

from vqalab.training.dropout import Dropout

_DEFAULT_FIELDS = frozenset({"full", "main", "regions"})


def fields_read_by(network: nn.Module) -> set[str]:
    """Return the fields that the batches of `network` need, so that no step builds any other.

    A network may name them in its attribute `batch_fields`. Without one, it gets the first three:

    - `full` is the whole question, and `main` the question without its type's prefix (Q_main).
    - `regions` is the images' features, if the stage has any.
    - `distinct_words` cuts each `QuestionText.vectors` down to the words that the batch uses.
    - `layouts` and `extracted` are described under `Batch.extras`.
    - `few_shapes` pads the words and the images further, so that a few CUDA graphs serve all
      batches. A network gets it while it trains on a GPU, if its `is_capturable` is true.
    """
    return set(getattr(network, "batch_fields", _DEFAULT_FIELDS))


@dataclass(frozen=True)
class QuestionText:
    """A batch's questions in one form, padded on the right."""

    lengths: Tensor
    """The number of words in each question."""
    cpu_lengths: Tensor
    """The same numbers on the CPU, where packing a sequence needs them."""
    word_ids: Tensor | None
    """Indices [questions, words] into train's vocabulary, if the network learns embeddings."""
    vectors: Tensor | None
    """A table [any, width] of pretrained word vectors, if the family has them."""
    vector_ids: Tensor | None
    """Indices [questions, words] into `vectors`."""


@dataclass(frozen=True)
class Regions:
    """A batch's images. Each appears once, however many questions ask about it."""

    features: Tensor
    """The features [images, regions, channels]."""
    of_question: Tensor
    """Each question's index into the first axis of `features`."""
    slots: Tensor
    """Each question's index into a flattened [images, slots_per_image] grid."""
    slots_per_image: int
    drop: Dropout
    """The dropout for tensors with one entry for each image."""

    def per_question(self, values: Tensor) -> Tensor:
        """Return a copy of its image's entry in `values` for each question."""
        if values.is_cuda:  # There, `index_select` sums its gradients in an order that varies.
            return values[self.of_question]
        return values.index_select(0, self.of_question)

    def weighted_sums(self, values: Tensor, weights: Tensor) -> Tensor:
        """Return each question's weighted sum of its image's values, without copying the values.

        `values` is [images, regions, size], `weights` is [questions, regions], and the result is
        [questions, size].
        """
        grid = weights.new_zeros(len(values) * self.slots_per_image, weights.shape[1])
        grid = grid.index_copy_(0, self.slots, weights).unflatten(0, (len(values), -1))
        return (grid @ values).flatten(0, 1).index_select(0, self.slots)


@dataclass(frozen=True)
class Batch:
    """The input of a `ClassifierFamily`'s network: some questions and their images, as tensors.

    A batch is the same in training, prediction and serving. It holds no labels, and its tensors
    are already on the network's device.

    Attributes:
        texts: The questions in the forms "full" and "main". `words` and `word_vectors` read them.
        images: The images, or None if the family does not see them. `regions` reads them.
        extras: Inputs of particular networks. NMN's "layouts" are word ids [questions, 4], and
            GVQA's "extracted" are the vectors [questions, words, width] of the words asked about.
        drop: Applies dropout to a tensor with one entry for each question. The result is the same
            on any device and any number of workers. Outside training, it drops nothing.

    Example:
        def forward(self, batch):
            words, lengths = batch.words("full")
            question = self.lstm.read(self.embed(words), lengths)
            image = batch.regions.features.mean(1)[batch.regions.of_question]
            return self.classify(batch.drop(torch.cat([question, image], 1)))
    """

    texts: Mapping[str, QuestionText]
    images: Regions | None
    extras: Mapping[str, Tensor]
    drop: Dropout

    @property
    def regions(self) -> Regions:
        """The images' `features` [images, regions, channels], and the index `of_question`."""
        assert self.images is not None, "this stage was given no features"
        return self.images

    def words(self, form: str) -> tuple[Tensor, Tensor]:
        """Return the questions as indices into train's vocabulary.

        Args:
            form: "full" for the whole question, or "main" for it without its type's prefix.

        Returns:
            The word ids [questions, words], and each question's length. Id 0 is padding, and also
            stands for every word that train lacks.
        """
        text = self.texts[form]
        assert text.word_ids is not None, "this stage was given no vocabulary"
        return text.word_ids, text.lengths

    def word_vectors(self, form: str) -> Tensor:
        """Return the questions as pretrained word vectors, if the family has `word_vectors`.

        Args:
            form: "full" or "main", as for `words`.

        Returns:
            The vectors [questions, words, width], including those of words that train lacks.
        """
        return functional.embedding(*self.vector_lookup(form))

    def vector_lookup(self, form: str) -> tuple[Tensor, Tensor]:
        """Return the indices [questions, words] and the table that make up `word_vectors`."""
        text = self.texts[form]
        if text.vector_ids is None or text.vectors is None:
            raise KeyError("this stage was given no word vectors")
        return text.vector_ids, text.vectors
