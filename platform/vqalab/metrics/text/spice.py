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
# This bytecode has the JavaScript engine indent the JSON in local variable 14, and stores it in 17.
_INDENTING = bytes.fromhex(
    "bb005859b700593a0f190f125ab6005b3a101910125c190eb9005d0300"
    "1910125eb9005f02005719101260b900610200c000373a11"
)
# Each replaces bytes of a class by as many others. They fit the pinned pycocoevalcap's jar.
_PATCHES = {
    # SPICE has CoreNLP tag named entities after the parse, and never reads them.
    "Annotator": (b"parse,lemma,ner", b"parse,lemma    "),
    # Java 15 removed that engine, so the JSON is copied as it is: `aload 14; astore 17; nop…`.
    "SpiceScorer": (_INDENTING, bytes.fromhex("190e3a11").ljust(len(_INDENTING), b"\0")),
}
# The library that stores the parses reads private fields of these, which Java 16 and later forbid.
_OPENED_PACKAGES = ("lang", "math", "net", "nio", "text", "util", "util.concurrent")
_JAVA_FLAGS = (
    "-Xmx8G",
    "-XX:+UseParallelGC",
    "-XX:+IgnoreUnrecognizedVMOptions",  # Java 8 has no --add-opens, and needs none.
    *(f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in _OPENED_PACKAGES),
)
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
    jars = [_patched_classes(jar, folder / "classes"), jar, *java.corenlp_jars()]
    class_path = os.pathsep.join(map(str, jars))
    arguments: list[str | Path] = [*_JAVA_FLAGS, "-cp", class_path]
    arguments += ["edu.anu.spice.SpiceScorer", folder / "in.json", "-cache", folder, "-silent"]
    if not only_parse:
        arguments += ["-out", folder / "out.json"]
    java.run(java.command(*arguments), "SPICE")
    if only_parse:
        return []
    return [item["scores"]["All"]["f"] for item in json.loads((folder / "out.json").read_bytes())]


def _patched_classes(jar: Path, folder: Path) -> Path:
    """Return a folder with patched copies of SPICE's classes, to put first on the class path."""
    with zipfile.ZipFile(jar) as archive:
        for name, (old, new) in _PATCHES.items():
            copy = Path(archive.extract(f"edu/anu/spice/{name}.class", folder))
            copy.write_bytes(copy.read_bytes().replace(old, new))
    return folder


def _break_long_text(text: str) -> str:
    words = text.split()
    if len(words) <= _MAX_SENTENCE_WORDS:
        return text
    starts = range(0, len(words), _PIECE_WORDS)
    return " . ".join(" ".join(words[start : start + _PIECE_WORDS]) for start in starts)
