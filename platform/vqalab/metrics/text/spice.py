"""SPICE, through the jar that pycocoevalcap ships and CoreNLP from the user's cache."""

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
from vqalab.metrics.text.corpus import Corpus, Scorer, averaging
from vqalab.settings import cache_folder
from vqalab.store.paths import replacing

# Parsing takes cubic time, and a sentence of some hundreds of words exhausts Java's memory.
LONGEST_SENTENCE = 100
_PIECE_WORDS = 50
# A second start of Java costs about as much as parsing this many sentences again.
_REPEATS_WORTH_A_RUN = 500
_LARGEST_KEPT_CACHE = 256 * 2**20
_Item = tuple[str, Sequence[str]]


def spice(corpus: Corpus) -> Scorer:
    items = [
        (_in_sentences(text), [_in_sentences(own) for own in corpus.references_of(candidate)])
        for candidate, text in enumerate(corpus.candidates)
    ]
    texts = [text for candidate, references in items for text in (candidate, *references)]
    distinct = list(dict.fromkeys(texts))
    kept = cache_folder() / "spice" / "parses.mdb"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # SPICE's cache of parses is an LMDB, which is unsafe on a shared disk; so work on a copy.
        if kept.exists():
            shutil.copyfile(kept, folder / "data.mdb")
        # Within one run SPICE parses a repeated text again each time; between runs it does not.
        if len(texts) - len(distinct) > _REPEATS_WORTH_A_RUN:
            _run([("", [text]) for text in distinct], folder, only_parse=True)
        values = _run(items, folder)
        if (folder / "data.mdb").stat().st_size <= _LARGEST_KEPT_CACHE:
            with suppress(OSError), replacing(kept) as partial:
                shutil.copyfile(folder / "data.mdb", partial)
    return averaging("spice", np.array(values))


def _run(items: Sequence[_Item], folder: Path, *, only_parse: bool = False) -> list[float]:
    records = [{"image_id": n, "test": text, "refs": own} for n, (text, own) in enumerate(items)]
    (folder / "in.json").write_text(json.dumps(records))
    jar = java.package_file("spice", "spice-1.0.jar")
    jars = [_without_named_entities(jar, folder / "classes"), jar, *java.corenlp_jars()]
    arguments = ["-Xmx8G", "-XX:+UseParallelGC", "-cp", os.pathsep.join(map(str, jars))]
    arguments += [
        "edu.anu.spice.SpiceScorer",
        str(folder / "in.json"),
        "-cache",
        str(folder),
        "-silent",
    ]
    arguments += [] if only_parse else ["-out", str(folder / "out.json")]
    java.run(java.command(*arguments, for_spice=True), "SPICE")
    if only_parse:
        return []
    return [item["scores"]["All"]["f"] for item in json.loads((folder / "out.json").read_bytes())]


def _without_named_entities(jar: Path, folder: Path) -> Path:
    """SPICE has CoreNLP tag named entities after the parse, and never reads them.

    Its list of annotators is a constant, so a copy of that class with the last blanked goes first.
    """
    with zipfile.ZipFile(jar) as archive:
        copy = Path(archive.extract("edu/anu/spice/Annotator.class", folder))
    copy.write_bytes(copy.read_bytes().replace(b"parse,lemma,ner", b"parse,lemma    "))
    return folder


def _in_sentences(text: str) -> str:
    words = text.split()
    if len(words) <= LONGEST_SENTENCE:
        return text
    starts = range(0, len(words), _PIECE_WORDS)
    return " . ".join(" ".join(words[start : start + _PIECE_WORDS]) for start in starts)
