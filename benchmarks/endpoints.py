"""Measures each route's median time for one client, and the replica's peak memory.

A large request has ten times the pixels, words and choices. Every image is new to the server.
"""

import base64
import io
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import requests
from PIL import Image

from benchmarks.serving import start_server
from benchmarks.serving.inputs import read_questions, write_bundle
from vqalab.cluster.connection import connected

SIZES = {"small": ((640, 480), 1), "large": ((2024, 1518), 10)}
_REQUESTS = 30
_PAGES = ("/", "/health", "/v1/models", "/v1/models/both", "/metrics", "/openapi.json")


def measure(size: str) -> dict[str, Any]:
    shape, scale = SIZES[size]
    questions = iter(read_questions())

    def next_request() -> tuple[bytes, dict[str, Any]]:
        question, stream = next(questions), io.BytesIO()
        image = Image.open(io.BytesIO(base64.b64decode(question["image"])))
        image.convert("RGB").resize(shape).save(stream, "JPEG", quality=92)
        choices = [f"choice {number}" for number in range(4 * scale)]
        return stream.getvalue(), {
            "question": " ".join([question["question"]] * scale),
            "choices": choices,
        }

    with tempfile.TemporaryDirectory() as name, connected(), requests.Session() as session:
        url = start_server(write_bundle(Path(name), "small"))

        def median_ms(method: str, path: str, body: Callable[[], dict[str, Any]] = dict) -> float:
            seconds = []
            for _ in range(_REQUESTS):
                prepared = requests.Request(method, url + path, **body()).prepare()
                started = time.perf_counter()
                session.send(prepared).raise_for_status()
                seconds.append(time.perf_counter() - started)
            return round(1000 * statistics.median(seconds), 1)

        answer = "/v1/models/both/answer"
        figures = {
            "answer, JSON": median_ms("POST", answer, lambda: _json_body(*next_request())),
            "answer, form": median_ms("POST", answer, lambda: _form_body(*next_request())),
            "chat": median_ms("POST", "/v1/chat/completions", lambda: _chat_body(*next_request())),
            **{path: median_ms("GET", path) for path in _PAGES},
        }
        return {"median_ms": figures, "replica_peak_mb": _replica_peak_mb()}


def _data_url(image: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(image).decode()}"


def _json_body(image: bytes, fields: dict[str, Any]) -> dict[str, Any]:
    return {"json": fields | {"image": _data_url(image)}}


def _form_body(image: bytes, fields: dict[str, Any]) -> dict[str, Any]:
    return {"data": fields, "files": {"image": image}}


def _chat_body(image: bytes, fields: dict[str, Any]) -> dict[str, Any]:
    content = [
        {"type": "text", "text": fields["question"]},
        {"type": "image_url", "image_url": {"url": _data_url(image)}},
    ]
    messages = [{"role": "user", "content": content}]
    return {"json": {"model": "both", "messages": messages, "choices": fields["choices"]}}


def _replica_peak_mb() -> int:
    processes = psutil.Process().children(recursive=True)
    replica = next(p for p in processes if "ServeReplica" in " ".join(p.cmdline()))
    status = Path(f"/proc/{replica.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024
