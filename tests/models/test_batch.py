"""A batch holds tensors, and only those that its network reads."""

import numpy as np
import torch

from vqalab.data.tokens import Tokens
from vqalab.models.classifier.batch import fields_read_by
from vqalab.models.classifier.feature_loader import FeatureLoader
from vqalab.models.classifier.questions import Questions

TOKENS = Tokens.of(["What color is the dog?", "Is the cat red?", "How many dogs are there?"])
VECTORS = np.random.default_rng(0).standard_normal((len(TOKENS.words), 4), np.float32)
GRIDS = np.arange(12, dtype=np.float16).reshape(2, 3, 2)
ROWS = np.array([2, 0])


def questions():
    features = FeatureLoader(GRIDS, np.arange(2), "cpu")
    vocabulary = {"": 0, "dog": 1, "the": 2}
    return Questions(TOKENS, "cpu", vocabulary, VECTORS, np.array([1, 1, 0]), features)


def test_a_network_that_names_no_fields_gets_both_forms_and_the_regions():
    batch = questions().batch(ROWS, fields_read_by(torch.nn.Identity()))
    words, lengths = batch.words("full")
    assert words.tolist() == [[0, 0, 0, 0, 0], [0, 0, 0, 2, 1]] and lengths.tolist() == [5, 5]
    assert batch.words("main")[0][1, 0] == 1
    np.testing.assert_array_equal(batch.word_vectors("full")[1], VECTORS[TOKENS.full[0]])
    np.testing.assert_array_equal(batch.regions.features[batch.regions.of_question], GRIDS)


def test_fields_that_are_not_asked_for_are_not_built():
    batch = questions().batch(ROWS, {"extracted"})
    assert not batch.texts and batch.images is None and batch.extras.keys() == {"extracted"}


def test_a_table_of_the_distinct_words_gives_the_same_vectors():
    whole = questions().batch(ROWS, {"main"})
    distinct = questions().batch(ROWS, {"main", "distinct_words"})
    assert len(distinct.texts["main"].vectors) < len(whole.texts["main"].vectors)
    assert distinct.word_vectors("main").equal(whole.word_vectors("main"))
