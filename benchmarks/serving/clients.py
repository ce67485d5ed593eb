"""Loads a server with clients that each send their next request once the last is answered."""

import asyncio
import json
import math
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import aiohttp

CLIENTS = 16


class Exchange(NamedTuple):
    """One request's position among those sent, and what came back."""

    number: int
    status: int
    seconds: float
    answer: str | None


def send(url: str, bodies: Iterable[bytes], seconds: float = math.inf) -> list[Exchange]:
    """Post the bodies from concurrent clients, until the bodies or the time run out."""
    return asyncio.run(_send(url, enumerate(bodies), time.perf_counter() + seconds))


async def _send(url: str, bodies: Iterator[tuple[int, bytes]], deadline: float) -> list[Exchange]:
    exchanges = []

    async def client(session: aiohttp.ClientSession) -> None:
        while (started := time.perf_counter()) < deadline and (numbered := next(bodies, None)):
            number, body = numbered
            async with session.post(url, data=body) as response:
                content = await response.read()
            answer = json.loads(content)["answer"] if response.ok else None
            seconds = time.perf_counter() - started
            exchanges.append(Exchange(number, response.status, seconds, answer))

    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:
        await asyncio.gather(*(client(session) for _ in range(CLIENTS)))
    return exchanges
