"""Run COCO's PTB tokeniser directly, since pycocoevalcap's wrapper writes into its package."""

from collections.abc import Sequence

from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS, STANFORD_CORENLP_3_4_1_JAR

from vqalab.metrics.text import java

_DROPPED = frozenset(PUNCTUATIONS)


def one_line(text: str) -> str:
    """Remove line breaks, since the jars take any kind of them for the start of the next item."""
    return " ".join(text.splitlines())


def ptb_tokenize(texts: Sequence[str]) -> list[str]:
    """Return the texts tokenised, in lower case and without punctuation."""
    jar = java.package_file("tokenizer", STANFORD_CORENLP_3_4_1_JAR)
    tokenizer = ("edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase")
    stream = "".join(f"{one_line(text)}\n" for text in texts)
    lines = java.run(java.command("-cp", jar, *tokenizer), "The PTB tokeniser", stream).split("\n")
    if len(lines) != len(texts) + 1:
        raise java.JavaError(
            f"The PTB tokeniser gave {len(lines) - 1} lines for {len(texts)} texts"
        )
    return [
        " ".join(token for token in line.rstrip().split(" ") if token not in _DROPPED)
        for line in lines[:-1]
    ]
