"""METEOR 1.5, through the jar that pycocoevalcap ships."""

import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from vqalab.metrics.text import java
from vqalab.metrics.text.corpus import Corpus, Measured, Scorer


@contextmanager
def meteor(corpus: Corpus) -> Iterator[Scorer]:
    """The corpus score pools the candidates' statistics; it is not their mean."""
    jar = java.package_file("meteor", "meteor-1.5.jar")
    command = java.command("-Xmx2G", "-jar", jar, "-", "-", "-stdio", "-l", "en", "-norm")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, encoding="utf-8", **pipes)  # type: ignore[call-overload]

    def send(lines: Sequence[str]) -> None:
        with suppress(BrokenPipeError):  # the missing reply reports it
            process.stdin.writelines(f"{line}\n" for line in lines)
            process.stdin.flush()

    def ask(lines: Sequence[str], replies: int) -> list[str]:
        with ThreadPoolExecutor(1) as writer:  # or both pipes would fill, and both sides wait
            writer.submit(send, lines)
            answers = [process.stdout.readline().strip() for _ in range(replies)]
        if not all(answers):
            raise java.JavaError("METEOR stopped; it needs 2 GB of memory")
        return answers

    def score(subset: Sequence[int]) -> dict[str, Measured]:
        line = _line("EVAL", [statistics[candidate] for candidate in subset])
        *each, overall = map(float, ask([line], len(subset) + 1))
        return {"meteor": Measured(overall, each)}

    try:
        pairs = ([*corpus.references_of(n), text] for n, text in enumerate(corpus.candidates))
        statistics = ask([_line("SCORE", texts) for texts in pairs], len(corpus.candidates))
        yield score
    finally:
        process.kill()
        with suppress(BrokenPipeError):
            process.communicate()


def _line(verb: str, fields: Sequence[str]) -> str:
    return " ||| ".join([verb, *(field.replace("|||", "").replace("  ", " ") for field in fields)])
