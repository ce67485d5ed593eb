"""Many good and bad requests to one server: their statuses, and its memory along the way."""

import base64
import json
import random
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import psutil

from benchmarks.serving import start
from benchmarks.serving.inputs import questions, write_bundle
from benchmarks.serving.load import send
from vqalab.cluster.connection import connected

SIZES = {"small": 10_000, "large": 100_000}
_ROUNDS = 10
_CACHE_MB = 16  # full within the first round, so that any later growth is a leak


def measure(size: str) -> dict[str, Any]:
    rng, asked = random.Random(0), questions()
    statuses, memory = Counter[int](), []
    with tempfile.TemporaryDirectory() as name, connected():
        bundle = write_bundle(Path(name), "small")
        url = f"{start(bundle, cache_mb=_CACHE_MB)}/v1/models/both/answer"
        for _ in range(_ROUNDS):
            bodies = (_body(rng.choice(asked), rng) for _ in range(SIZES[size] // _ROUNDS))
            statuses.update(own.status for own in send(url, bodies))
            processes = psutil.Process().children(recursive=True)
            memory.append(round(sum(own.memory_full_info().pss for own in processes) / 1e6))
    return {"statuses": dict(statuses), "memory_mb": memory}


def _body(good: dict[str, str], rng: random.Random) -> bytes:
    photo = bytearray(base64.b64decode(good["image"]))
    for _ in range(5):
        photo[rng.randrange(400)] = rng.randrange(256)
    changes = [
        *[{}] * 4,
        {"choices": ["yes", "no", "a cat"]},
        {"question": f"What is {rng.random()}?"},
        {"image": base64.b64encode(photo).decode()},
        {"image": good["image"][:400]},
        {"image": "photo.jpg"},
        {"question": rng.choice([None, "", "a " * 2000, ["why"]])},
        {"choices": rng.choice([3, "yes", [None]])},
    ]
    body = json.dumps(good | rng.choice(changes)).encode()
    return body[: rng.randrange(len(body))] if rng.random() < 0.05 else body
