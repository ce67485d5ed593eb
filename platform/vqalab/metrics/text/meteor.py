"""Compute METEOR 1.5, through the jar that pycocoevalcap ships."""

import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from vqalab.metrics.text import java
from vqalab.metrics.text.corpus import Corpus, SubsetScorer, TextScore


@contextmanager
def meteor(corpus: Corpus) -> Iterator[SubsetScorer]:
    """Yield a scorer that keeps METEOR's process running.

    A subset's score pools its candidates' statistics, and is not the mean of their scores.
    """
    jar = java.package_file("meteor", "meteor-1.5.jar")
    command = java.command("-Xmx2G", "-jar", jar, "-", "-", "-stdio", "-l", "en", "-norm")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, encoding="utf-8", **pipes)  # type: ignore[call-overload]

    def send(lines: Sequence[str]) -> None:
        with suppress(BrokenPipeError):  # The missing reply reports this.
            process.stdin.writelines(f"{line}\n" for line in lines)
            process.stdin.flush()

    def ask(lines: Sequence[str], reply_count: int) -> list[str]:
        # Without a thread to write, both pipes would fill and both sides would wait.
        with ThreadPoolExecutor(1) as writer:
            writer.submit(send, lines)
            replies = [process.stdout.readline().strip() for _ in range(reply_count)]
        if not all(replies):
            raise java.JavaError("METEOR stopped; it needs 2 GB of memory")
        return replies

    def score(subset: Sequence[int]) -> dict[str, TextScore]:
        request = _request("EVAL", [statistics[candidate] for candidate in subset])
        *values, overall = map(float, ask([request], len(subset) + 1))
        return {"meteor": TextScore(overall, values)}

    try:
        pairs = ([*corpus.references_of(n), text] for n, text in enumerate(corpus.candidates))
        statistics = ask([_request("SCORE", texts) for texts in pairs], len(corpus.candidates))
        yield score
    finally:
        process.kill()
        with suppress(BrokenPipeError):
            process.communicate()


def _request(verb: str, fields: Sequence[str]) -> str:
    return " ||| ".join([verb, *(field.replace("|||", "").replace("  ", " ") for field in fields)])
