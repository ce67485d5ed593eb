"""GVQA+SAN over HTTP: questions a second on new photos, and on a few that come again."""

import itertools
import json
import socket
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.serving.inputs import questions, write_bundle
from benchmarks.serving.load import Exchange, send
from vqalab.cluster.connection import connected
from vqalab.cluster.hardware import local_node
from vqalab.serving.settings import Launch

_SECONDS = 20
_REPEATED_PHOTOS = 16


def measure(size: str) -> dict[str, Any]:
    """The clients share the machine with the server."""
    asked = questions()
    few, new = asked[:_REPEATED_PHOTOS], asked[_REPEATED_PHOTOS:]
    again = [own | {"image": few[n % len(few)]["image"]} for n, own in enumerate(new)]
    loads = {"new": _encoded(new), "repeated": _encoded(again)}
    figures: dict[str, Any] = {}
    answers: dict[str, dict[tuple[str, int], str]] = {}
    with tempfile.TemporaryDirectory() as name:
        bundle = write_bundle(Path(name), size)
        for side in ("ours", "baseline"):
            with connected():
                url = f"{start(bundle, side)}/v1/models/both/answer"
                send(url, _encoded(few))
                figures[side], answers[side] = {}, {}
                for load, bodies in loads.items():
                    started = time.perf_counter()
                    done = send(url, bodies if load == "new" else itertools.cycle(bodies), _SECONDS)
                    figures[side][load] = _figures(done, time.perf_counter() - started)
                    answers[side] |= {(load, own.number): own.reply for own in done}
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


def start(bundle: Path, side: str = "ours", **settings: Any) -> str:
    from ray import serve

    from benchmarks.serving.baseline import application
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
    serve.run(application(str(bundle), int(node.cpus), bool(node.gpus)))
    return f"http://127.0.0.1:{port}"


def _encoded(asked: list[dict[str, str]]) -> list[bytes]:
    """Without `explain`, so that both sides give the answer alone."""
    return [json.dumps(own | {"explain": False}).encode() for own in asked]


def _figures(done: list[Exchange], seconds: float) -> dict[str, float]:
    if failed := [own.status for own in done if own.status != 200]:
        raise RuntimeError(f"{len(failed)} requests failed, the first with {failed[0]}")
    p95 = np.percentile([own.seconds for own in done], 95)
    return {"per_second": round(len(done) / seconds, 2), "p95_ms": round(1000 * p95)}
