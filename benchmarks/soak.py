"""Sends many good and bad requests to one server, and records their statuses and its memory."""

import base64
import json
import random
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import psutil

from benchmarks.serving import start_server
from benchmarks.serving.clients import send
from benchmarks.serving.inputs import read_questions, write_bundle
from vqalab.cluster.connection import connected

SIZES = {"small": 10_000, "large": 100_000}
_ROUNDS = 10
_CACHE_MB = 16  # The cache fills within the first round, so any later growth is a leak.


def measure(size: str) -> dict[str, Any]:
    rng, questions = random.Random(0), read_questions()
    statuses, memory = Counter[int](), []
    with tempfile.TemporaryDirectory() as name, connected():
        bundle = write_bundle(Path(name), "small")
        url = f"{start_server(bundle, cache_mb=_CACHE_MB)}/v1/models/both/answer"
        for _ in range(_ROUNDS):
            bodies = (
                _random_body(rng.choice(questions), rng) for _ in range(SIZES[size] // _ROUNDS)
            )
            statuses.update(exchange.status for exchange in send(url, bodies))
            processes = psutil.Process().children(recursive=True)
            memory.append(round(sum(p.memory_full_info().pss for p in processes) / 1e6))
    return {"statuses": dict(statuses), "memory_mb": memory}


def _random_body(good: dict[str, str], rng: random.Random) -> bytes:
    """Return `good` as JSON, often with one field changed or spoiled, and sometimes cut short."""
    corrupted = bytearray(base64.b64decode(good["image"]))
    for _ in range(5):
        corrupted[rng.randrange(400)] = rng.randrange(256)
    changes = [
        *[{}] * 4,
        {"choices": ["yes", "no", "a cat"]},
        {"question": f"What is {rng.random()}?"},
        {"image": base64.b64encode(corrupted).decode()},
        {"image": good["image"][:400]},
        {"image": "photo.jpg"},
        {"question": rng.choice([None, "", "a " * 2000, ["why"]])},
        {"choices": rng.choice([3, "yes", [None]])},
    ]
    body = json.dumps(good | rng.choice(changes)).encode()
    return body[: rng.randrange(len(body))] if rng.random() < 0.05 else body
