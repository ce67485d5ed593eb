"""Decides who may send requests, and how large and how slow those may be."""

import asyncio
import hashlib
import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vqalab.hosts import is_loopback
from vqalab.serving.responses import error_response

MAX_IMAGE_BYTES = 20 * 2**20
MAX_BODY_BYTES = 32 * 2**20
KEY_VARIABLE = "VQALAB_API_KEY"
_UPLOAD_SECONDS = 60
_PATHS_WITHOUT_KEY = ("/", "/health")
_TOO_LARGE = (
    f"the request is too large; an image may have {MAX_IMAGE_BYTES >> 20} MiB, and the whole "
    f"request {MAX_BODY_BYTES >> 20} MiB"
)
_TOO_SLOW = f"the request took more than {_UPLOAD_SECONDS} seconds to arrive; send a smaller image"
_NOT_LOCAL = (
    "this server answers only its own machine, at 127.0.0.1 or localhost; to answer others, it "
    f"must be started with {KEY_VARIABLE} set"
)


def key_digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


class Guard:
    """ASGI middleware that checks the API key, and limits a body's size and upload time.

    A server that has no key answers only requests from its own machine.
    """

    def __init__(self, app: ASGIApp, key_sha256: str | None) -> None:
        self._app, self._key_sha256 = app, key_sha256

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif refusal := self._check_headers(scope):
            await error_response(*refusal)(scope, receive, send)
        else:
            await self._app(scope, _limit_upload(receive), send)

    def _check_headers(self, scope: Scope) -> tuple[int, str] | None:
        """Return the status and message with which to refuse the request, or None to accept it."""
        headers = Headers(scope=scope)
        if self._key_sha256 is None:
            if not _is_local(scope, headers):
                return 403, _NOT_LOCAL
        elif scope["path"] not in _PATHS_WITHOUT_KEY:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not key.strip():
                return 401, "this server needs its API key; send it as `Authorization: Bearer KEY`"
            if not hmac.compare_digest(key_digest(key.strip()), self._key_sha256):
                return 401, "the API key is wrong"
        length = headers.get("content-length", "")
        return (413, _TOO_LARGE) if length.isdecimal() and int(length) > MAX_BODY_BYTES else None


def _limit_upload(receive: Receive) -> Receive:
    """Return a `receive` that raises once the body has grown too large or taken too long."""
    received_bytes, deadline = 0, asyncio.get_running_loop().time() + _UPLOAD_SECONDS

    async def receive_within_limits() -> Message:
        nonlocal received_bytes
        try:
            # Without a deadline, a few stalled uploads would hold all of a replica's slots.
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, _TOO_SLOW) from None
        # The bytes are counted here too, because a chunked body declares no length.
        received_bytes += len(message.get("body", b""))
        if received_bytes > MAX_BODY_BYTES:
            raise HTTPException(413, _TOO_LARGE)
        return message

    return receive_within_limits


def _is_local(scope: Scope, headers: Headers) -> bool:
    """Whether the client's address, the Host header and any Origin header are all loopback.

    Listening on loopback is not enough. Someone else may have opened Serve's port to the network,
    and any web page can post to loopback.
    """
    try:
        hosts = [urlsplit(f"//{headers.get('host', 'localhost')}").hostname]
        hosts += [urlsplit(origin).hostname for origin in headers.getlist("origin")]
    except ValueError:
        return False
    client_host = (scope.get("client") or [""])[0]
    return all(is_loopback(host or "") for host in [*hosts, client_host])
