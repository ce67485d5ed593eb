"""Sending one chat completion request, again and again if its failure may pass."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from vqalab.errors import InputError, first_line
from vqalab.hosts import is_loopback
from vqalab.models.api.endpoint import Endpoint
from vqalab.models.api.reply_store import Reply
from vqalab.models.api.responses import (
    BusyError,
    RequestError,
    ServerError,
    TransientError,
    read_response,
)
from vqalab.models.api.settings import ROUTE
from vqalab.models.api.throttle import Throttle, backoff

_CONNECT_SECONDS = 10
_LARGEST_RESPONSE = 16 * 2**20
# An address that has never responded is more likely wrong than busy.
_RETRIES_WITHOUT_CONTACT = 2
# A placeholder such as "none" or "EMPTY" is no secret, and may well be a word of an answer.
_SHORTEST_SECRET = 12


@asynccontextmanager
async def open_client(endpoint: Endpoint) -> AsyncIterator["Client"]:
    """Yield a client with the key from this process's environment."""
    key = _read_key(endpoint.key_variable)
    headers = {"Content-Type": "application/json"}
    if key:
        headers["Authorization"] = f"Bearer {key}"
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=endpoint.concurrency),
        headers=headers,
        timeout=aiohttp.ClientTimeout(total=endpoint.timeout, sock_connect=_CONNECT_SECONDS),
        proxy=_proxy_for(endpoint.url),
    ) as session:
        yield Client(endpoint, session, key)


class Client:
    """Asks one model. All of its requests share one `Throttle`."""

    def __init__(self, endpoint: Endpoint, session: aiohttp.ClientSession, key: str) -> None:
        self._endpoint, self._session, self._key = endpoint, session, key
        self._has_contact = False
        self.throttle = Throttle(endpoint.concurrency)
        self.trouble = ""
        """Why the latest attempt must be repeated. It is empty after one that succeeded."""

    async def complete(self, body: bytes) -> Reply:
        """Return the reply to a request, or raise a `RequestError` or a `ServerError`."""
        failures, delay, retries = 0, 0.0, self._endpoint.retries
        while True:
            async with self.throttle.turn(delay) as sent_at:
                try:
                    reply = await self._post(body)
                except BusyError as error:
                    self.throttle.slow_down(sent_at, error.wait)
                    most = retries if self._has_contact else min(retries, _RETRIES_WITHOUT_CONTACT)
                    if self.throttle.pauses > most:
                        raise ServerError(_after_attempts(error, self.throttle.pauses)) from None
                    self.trouble, delay = str(error), 0
                except TransientError as error:
                    if (failures := failures + 1) > retries:
                        raise RequestError(_after_attempts(error, failures)) from None
                    self.trouble, delay = str(error), max(error.wait, backoff(failures))
                else:
                    self.throttle.speed_up()
                    self.trouble = ""
                    return reply

    async def _post(self, body: bytes) -> Reply:
        url, content = self._endpoint.url + ROUTE, bytearray()
        try:
            async with self._session.post(url, data=body, allow_redirects=False) as response:
                self._has_contact = True
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > _LARGEST_RESPONSE:
                        raise RequestError(f"the response has over {_LARGEST_RESPONSE:,} bytes")
        except (aiohttp.ClientSSLError, aiohttp.InvalidURL) as error:
            raise ServerError(first_line(error)) from None
        except aiohttp.ClientHttpProxyError as error:  # Its own text holds the proxy's password.
            raise BusyError(f"the proxy answers with HTTP {error.status}") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise BusyError(f"cannot connect: {_reason(error)}") from None
        except TimeoutError:
            seconds = self._endpoint.timeout
            raise TransientError(f"no reply within the {seconds:g} s of model.timeout") from None
        except (aiohttp.ClientError, OSError) as error:
            raise TransientError(f"the connection broke ({type(error).__name__})") from None
        # Whatever a server sends may end in a file or a message, and some repeat the request.
        headers = {name.lower(): self._masked(value) for name, value in response.headers.items()}
        text = self._masked(content.decode(errors="replace"))
        return read_response(response.status, headers, text)

    def _masked(self, text: str) -> str:
        if len(self._key) < _SHORTEST_SECRET:
            return text
        return text.replace(self._key, "[key]").replace(self._key.replace("/", r"\/"), "[key]")


def _read_key(variable: str | None) -> str:
    if variable is None:
        return ""
    if not (key := os.environ.get(variable, "").strip()):
        raise InputError(
            f"model.key_variable: {variable} is not set. On a cluster, set it on every node "
            "before Ray starts"
        )
    if not all("!" <= character <= "~" for character in key):
        raise InputError(f"model.key_variable: {variable} holds a character that no key has")
    return key


def _proxy_for(url: str) -> str | None:
    """Return the proxy that the environment names. aiohttp's own lookup would also read .netrc."""
    parts = urlsplit(url)
    if is_loopback(parts.hostname or "") or proxy_bypass(parts.netloc):
        return None
    proxy = getproxies().get(parts.scheme)
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


def _reason(error: OSError | TimeoutError) -> str:
    if isinstance(error, TimeoutError):
        return f"no response within {_CONNECT_SECONDS} s"
    # A failed lookup of a name has a negative number, which only its own text explains.
    return os.strerror(error.errno) if error.errno and error.errno > 0 else str(error.strerror)


def _after_attempts(error: Exception, count: int) -> str:
    return f"{error} (tried {count} times)" if count > 1 else str(error)
