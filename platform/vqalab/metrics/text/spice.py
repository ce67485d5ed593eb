"""Compute SPICE, through the jar that pycocoevalcap ships and CoreNLP from the user's cache."""

import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from vqalab.metrics.text import java
from vqalab.metrics.text.corpus import Corpus, SubsetScorer, mean_scorer
from vqalab.settings import cache_folder
from vqalab.store.paths import replacing

# Parsing takes cubic time, and a sentence of some hundreds of words exhausts Java's memory.
_MAX_SENTENCE_WORDS = 100
_PIECE_WORDS = 50
# A second start of Java costs about as much as parsing this many sentences again.
_REPEATS_WORTH_A_RUN = 500
_MAX_CACHE_BYTES = 256 * 2**20
_Item = tuple[str, Sequence[str]]


def spice(corpus: Corpus) -> SubsetScorer:
    items = [
        (_break_long_text(text), list(map(_break_long_text, corpus.references_of(candidate))))
        for candidate, text in enumerate(corpus.candidates)
    ]
    texts = [text for candidate, references in items for text in (candidate, *references)]
    distinct = list(dict.fromkeys(texts))
    saved_parses = cache_folder() / "spice" / "parses.mdb"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # SPICE's cache of parses is an LMDB, which is unsafe on a shared disk; so work on a copy.
        if saved_parses.exists():
            shutil.copyfile(saved_parses, folder / "data.mdb")
        # Within one run SPICE parses a repeated text again each time; between runs it does not.
        if len(texts) - len(distinct) > _REPEATS_WORTH_A_RUN:
            _run([("", [text]) for text in distinct], folder, only_parse=True)
        values = _run(items, folder)
        if (folder / "data.mdb").stat().st_size <= _MAX_CACHE_BYTES:
            with suppress(OSError), replacing(saved_parses) as partial:
                shutil.copyfile(folder / "data.mdb", partial)
    return mean_scorer("spice", np.array(values))


def _run(items: Sequence[_Item], folder: Path, *, only_parse: bool = False) -> list[float]:
    """Return each candidate's F-score, or with `only_parse` just fill the cache in `folder`."""
    records = [{"image_id": n, "test": text, "refs": refs} for n, (text, refs) in enumerate(items)]
    (folder / "in.json").write_text(json.dumps(records))
    jar = java.package_file("spice", "spice-1.0.jar")
    jars = [_without_named_entities(jar, folder / "classes"), jar, *java.corenlp_jars()]
    class_path = os.pathsep.join(map(str, jars))
    arguments: list[str | Path] = ["-Xmx8G", "-XX:+UseParallelGC", "-cp", class_path]
    arguments += ["edu.anu.spice.SpiceScorer", folder / "in.json", "-cache", folder, "-silent"]
    if not only_parse:
        arguments += ["-out", folder / "out.json"]
    java.run(java.command(*arguments, for_spice=True), "SPICE")
    if only_parse:
        return []
    return [item["scores"]["All"]["f"] for item in json.loads((folder / "out.json").read_bytes())]


def _without_named_entities(jar: Path, folder: Path) -> Path:
    """Return a folder to put first on the class path, so that SPICE tags no named entities.

    SPICE has CoreNLP tag them after the parse, and never reads them. Its list of annotators is a
    constant, so the folder holds a copy of that class with the last annotator blanked.
    """
    with zipfile.ZipFile(jar) as archive:
        copy = Path(archive.extract("edu/anu/spice/Annotator.class", folder))
    copy.write_bytes(copy.read_bytes().replace(b"parse,lemma,ner", b"parse,lemma    "))
    return folder


def _break_long_text(text: str) -> str:
    words = text.split()
    if len(words) <= _MAX_SENTENCE_WORDS:
        return text
    starts = range(0, len(words), _PIECE_WORDS)
    return " . ".join(" ".join(words[start : start + _PIECE_WORDS]) for start in starts)
