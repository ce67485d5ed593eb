"""Pretrained word vectors, from a GloVe text file or a hub encoder."""

import json
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from vqalab.data.text import words as words_of
from vqalab.errors import InputError
from vqalab.store.artefact import Artefact, Draft
from vqalab.store.files import File, HashedFile, hashed, members
from vqalab.store.keys import Keyed
from vqalab.store.planning import PlanContext
from vqalab.store.pretrained import Pretrained
from vqalab.store.stage import Stage
from vqalab.store.work_item import StageRun
from vqalab.store.workspace import Workspace

DEFAULT_VECTORS = "sentence-transformers/all-MiniLM-L6-v2"
_MAX_CACHED_WORDS = 20_000
_ENCODER_BATCH = 512
_MAX_PIECES_PER_WORD = 16


@dataclass(frozen=True)
class VectorTable(Keyed):
    """A whole GloVe file, converted so that any word is found at once. Bundles hold these."""

    folder: Path

    @staticmethod
    def write(file: File, folder: Path) -> None:
        """Convert the GloVe file `file` into `folder`."""
        with file.open() as lines:
            first_fields = (line[: line.find(b" ")].decode(errors="replace") for line in lines)
            # Only words that tokenising a question can produce are kept.
            words = ["", *dict.fromkeys(word for word in first_fields if words_of(word) == [word])]
        draft = Draft(folder)
        draft.save_json("words", words)
        draft.save_array("vectors", _from_glove(file, words))

    @property
    def key(self) -> str:
        return self.folder.name

    def lookup(self, words: Sequence[str]) -> np.ndarray:
        row_of, vectors = self._contents
        return vectors[[row_of.get(word, 0) for word in words]]

    @cached_property
    def _contents(self) -> tuple[dict[str, int], np.ndarray]:
        words = json.loads((self.folder / "words.json").read_bytes())
        row_of = {word: row for row, word in enumerate(words)}
        return row_of, np.load(self.folder / "vectors.npy", mmap_mode="r").view(np.ndarray)


VectorSource = HashedFile | Pretrained | VectorTable
"""Word vectors come from a GloVe text file, a hub encoder, or a bundle's copy of a GloVe file."""


class CachedVectors:
    """A source of word vectors that remembers the words it was asked for, up to a limit."""

    def __init__(self, source: VectorSource) -> None:
        self._source, self._known = source, dict[str, np.ndarray]()
        self._lock = threading.Lock()

    def of(self, words: Sequence[str]) -> np.ndarray:
        """Return vectors of [words, width]."""
        with self._lock:
            if len(self._known) > _MAX_CACHED_WORDS:
                self._known.clear()
            if new := [word for word in words if word not in self._known]:
                self._known.update(zip(new, word_vectors(self._source, new), strict=True))
            return np.stack([self._known[word] for word in words])


def resolve_vectors(name: str, workspace: Workspace | None = None) -> VectorSource:
    """Return the source that `name` means: a GloVe file or zip, or an encoder's folder or name."""
    path = Path(name)
    if not path.is_absolute() or path.is_dir():
        return Pretrained.resolve(name, workspace)
    file = File(name)
    if path.suffix.lower() == ".zip":
        files = members(path)
        if len(files) != 1:
            raise InputError(f"{path}: holds {len(files)} files; unpack it and name one")
        file = files[0]
    _glove_width(file)
    return hashed(file, workspace)


def recorded_vectors(name: str, context: PlanContext) -> VectorSource:
    """Resolve `name` through the input snapshot, so that a machine without the file can too."""

    def read() -> list[str | None] | None:
        source = resolve_vectors(name, context.workspace)
        return [source.file.member, source.digest] if isinstance(source, HashedFile) else None

    if glove := context.snapshot.resolve([name], "word vectors", read):
        return HashedFile(File(name, glove[0]), glove[1])
    return context.snapshot.model(name)


def vectors_stage(source: VectorSource, word_list: Stage) -> Stage:
    """Return the stage that embeds the `words` which the stage `word_list` saved."""
    return Stage("word-vectors", embed_words, {"source": source, "word_list": word_list})


def embed_words(run: StageRun, source: VectorSource, word_list: Artefact) -> dict[str, Any]:
    words = word_list.json("words")
    vectors = word_vectors(source, words)
    run.output.save_array("vectors", vectors)
    return {"width": vectors.shape[1], "known": int(vectors.any(1).sum())}


def word_vectors(source: VectorSource, words: Sequence[str]) -> np.ndarray:
    """Return vectors of [words, width] for distinct `words`. Empty and unknown ones are zero."""
    if isinstance(source, VectorTable):
        return source.lookup(words)
    if isinstance(source, HashedFile):
        return _from_glove(source.file, words)
    return _from_encoder(source, words)


def _glove_width(file: File) -> int:
    """Return the length of a file's vectors. Raise an `InputError` if it is not like GloVe's."""
    with file.open() as lines:
        first = lines.readline(10**5).split()
        if len(first) == 2:  # word2vec's and fastText's text files open with their size.
            first = lines.readline(10**5).split()
    return len(_parse_vector(first[1:], file, 1))


def _from_glove(file: File, words: Sequence[str]) -> np.ndarray:
    vectors = np.zeros((len(words), _glove_width(file)), np.float32)
    width = vectors.shape[1]
    row_of = {word.encode(): row for row, word in enumerate(words) if word}
    with file.open() as lines:
        for number, line in enumerate(lines, 1):
            word = line[: line.find(b" ")]
            if word not in row_of:
                continue
            values = line.split()[1:]
            # Skip a phrase that starts with the word, as glove.840B has, and a line of sizes.
            if len(values) > width or (number == 1 and len(values) == 1):
                continue
            if len(values) < width:
                raise InputError(f"{file}, line {number}: {len(values)} numbers, not {width}")
            vectors[row_of.pop(word)] = _parse_vector(values, file, number)
    return vectors


def _parse_vector(values: Sequence[bytes], file: File, line: int) -> np.ndarray:
    try:
        if len(values) > 1 and np.isfinite(numbers := np.array(values, np.float32)).all():
            return numbers
    except ValueError:
        pass
    raise InputError(f"{file}, line {line}: expected a word and its numbers, as in GloVe's files")


def _from_encoder(model: Pretrained, words: Sequence[str]) -> np.ndarray:
    """Encode each word alone, and average the states of its pieces.

    Words of equal length are batched together, so that none is padded.
    """
    import torch

    tokenizer, encoder = _load_encoder(model)
    pieces = tokenizer(list(words), truncation=True, max_length=_MAX_PIECES_PER_WORD)["input_ids"]
    by_length = defaultdict(list)
    for row, word in enumerate(words):
        if word and pieces[row]:
            by_length[len(pieces[row])].append(row)
    vectors = np.zeros((len(words), encoder.config.hidden_size), np.float32)
    for rows in by_length.values():
        for start in range(0, len(rows), _ENCODER_BATCH):
            batch = rows[start : start + _ENCODER_BATCH]
            with torch.inference_mode():
                states = encoder(input_ids=torch.tensor([pieces[row] for row in batch]))
            vectors[batch] = states.last_hidden_state.mean(1).numpy()
    return vectors


@lru_cache(maxsize=4)
def _load_encoder(model: Pretrained) -> tuple[Any, Any]:
    import transformers

    from vqalab.devices.loading import load_whole
    from vqalab.devices.precision import prepare_for_inference

    encoder = load_whole(transformers.AutoModel, folder := model.folder())
    if encoder.config.is_encoder_decoder:
        encoder = encoder.get_encoder()
    prepare_for_inference(encoder, "float32")
    return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False), encoder
