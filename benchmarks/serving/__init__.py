"""Measures how many questions a second GVQA+SAN answers over HTTP, on new and repeated images."""

import itertools
import json
import socket
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.serving.clients import Exchange, send
from benchmarks.serving.inputs import read_questions, write_bundle
from vqalab.cluster.connection import connected
from vqalab.cluster.hardware import local_node
from vqalab.serving.settings import Launch

_SECONDS = 20
_REPEATED_IMAGES = 16


def measure(size: str) -> dict[str, Any]:
    """Return the throughput of vqalab and of the baseline. The clients run on the same machine."""
    questions = read_questions()
    few, new = questions[:_REPEATED_IMAGES], questions[_REPEATED_IMAGES:]
    repeated = [body | {"image": few[n % len(few)]["image"]} for n, body in enumerate(new)]
    loads = {"new": _encode(new), "repeated": _encode(repeated)}
    figures: dict[str, Any] = {}
    answers: dict[str, dict[tuple[str, int], str]] = {}
    with tempfile.TemporaryDirectory() as name:
        bundle = write_bundle(Path(name), size)
        for side in ("ours", "baseline"):
            with connected():
                url = f"{start_server(bundle, side)}/v1/models/both/answer"
                send(url, _encode(few))  # This warms the server up.
                figures[side], answers[side] = {}, {}
                for load, bodies in loads.items():
                    started = time.perf_counter()
                    done = send(url, bodies if load == "new" else itertools.cycle(bodies), _SECONDS)
                    figures[side][load] = _summarize(done, time.perf_counter() - started)
                    answers[side] |= {(load, e.number): e.answer for e in done}
    ours, theirs = answers.values()
    ratios = {
        load: round(
            figures["ours"][load]["per_second"] / figures["baseline"][load]["per_second"], 2
        )
        for load in loads
    }
    same = np.mean([ours[key] == theirs[key] for key in ours.keys() & theirs])
    return {"ratio": ratios["new"], "ratio_repeated": ratios["repeated"], **figures} | {
        "same_answers": round(float(same), 4)
    }


def start_server(bundle: Path, side: str = "ours", **settings: Any) -> str:
    """Serve the bundle as the model `both`, with vqalab or the baseline, and return the URL."""
    from ray import serve

    from benchmarks.serving.baseline import build_baseline
    from vqalab.serving.server import deploy

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    if side == "ours":
        launch = Launch(bundles={"both": str(bundle)}, **settings)
        return deploy(launch, "127.0.0.1", port, is_private=True)
    node = local_node()
    serve.start(
        http_options={"host": "127.0.0.1", "port": port},
        logging_config={"enable_access_log": False},
    )
    serve.run(build_baseline(str(bundle), int(node.cpus), bool(node.gpus)))
    return f"http://127.0.0.1:{port}"


def _encode(questions: list[dict[str, str]]) -> list[bytes]:
    """Return JSON bodies that turn `explain` off, so that both sides give the answer alone."""
    return [json.dumps(question | {"explain": False}).encode() for question in questions]


def _summarize(done: list[Exchange], seconds: float) -> dict[str, float]:
    if failed := [exchange.status for exchange in done if exchange.status != 200]:
        raise RuntimeError(f"{len(failed)} requests failed, the first with {failed[0]}")
    p95 = np.percentile([exchange.seconds for exchange in done], 95)
    return {"per_second": round(len(done) / seconds, 2), "p95_ms": round(1000 * p95)}
