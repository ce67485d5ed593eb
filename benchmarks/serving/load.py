"""Clients that each send their next request once the last is answered."""

import asyncio
import json
import math
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import aiohttp

CLIENTS = 16


class Exchange(NamedTuple):
    number: int
    status: int
    seconds: float
    reply: Any


def send(url: str, bodies: Iterable[bytes], seconds: float = math.inf) -> list[Exchange]:
    """Until the bodies or the time run out."""
    return asyncio.run(_send(url, enumerate(bodies), time.perf_counter() + seconds))


async def _send(url: str, bodies: Iterator[tuple[int, bytes]], deadline: float) -> list[Exchange]:
    exchanges = []

    async def client(session: aiohttp.ClientSession) -> None:
        while (started := time.perf_counter()) < deadline and (numbered := next(bodies, None)):
            async with session.post(url, data=numbered[1]) as response:
                content = await response.read()
            reply = json.loads(content)["answer"] if response.ok else None
            taken = time.perf_counter() - started
            exchanges.append(Exchange(numbered[0], response.status, taken, reply))

    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:
        await asyncio.gather(*(client(session) for _ in range(CLIENTS)))
    return exchanges
