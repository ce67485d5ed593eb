import numpy as np
import pytest
import transformers
from safetensors.numpy import load_file, save_file

from vqalab import InputError
from vqalab.data.word_vectors import resolve_vectors, word_vectors
from vqalab.store.workspace import Workspace


def test_glove_rows_are_the_files_numbers(real_data, tmp_path):
    source = resolve_vectors(
        str(real_data / "glove" / "glove.6B.50d.txt"), Workspace.open(tmp_path)
    )
    vectors = word_vectors(source, ["", "zzzz", "the"])
    assert vectors.shape == (3, 50) and not vectors[:2].any()
    np.testing.assert_allclose(vectors[2, :3], [0.418, 0.24968, -0.41242])


def test_a_file_that_is_not_vectors_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("these are not numbers\n")
    with pytest.raises(InputError, match="line 1: expected a word and its numbers"):
        resolve_vectors(str(tmp_path / "notes.txt"), Workspace.open(tmp_path))


def test_the_hub_encoder_gives_a_word_the_same_vector_in_any_batch(tmp_path):
    source = resolve_vectors("sentence-transformers/all-MiniLM-L6-v2", Workspace.open(tmp_path))
    red, blue, _, truck = word_vectors(source, ["red", "blue", "skateboarding", "truck"])
    np.testing.assert_allclose(word_vectors(source, ["red"])[0], red, atol=1e-5)
    assert red @ blue > red @ truck


def test_an_encoder_whose_weights_have_other_names_is_refused(tmp_path):
    config = transformers.BertConfig(hidden_size=12, num_hidden_layers=1, intermediate_size=8)
    transformers.BertModel(config).save_pretrained(tmp_path)
    weights = load_file(file := tmp_path / "model.safetensors")
    save_file({f"mine.{name}": weight for name, weight in weights.items()}, file)
    with pytest.raises(InputError, match="lacks the weights"):
        word_vectors(resolve_vectors(str(tmp_path)), ["red"])
