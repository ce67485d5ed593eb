"""Who may ask, and how much they may send."""

import asyncio
import hashlib
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vqalab.serving.errors import RefusalError, refusal

MAX_BODY_BYTES = 32 * 2**20
KEY_VARIABLE = "VQALAB_API_KEY"
_UPLOAD_SECONDS = 60
_OPEN_PATHS = ("/", "/health")
_TOO_LARGE = f"the request is larger than {MAX_BODY_BYTES:,} bytes"


def key_digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, key_sha256: str | None) -> None:
        self._app, self._key_sha256 = app, key_sha256

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        if fault := self._fault(scope):
            await refusal(*fault)(scope, receive, send)
            return
        received, deadline = 0, asyncio.get_running_loop().time() + _UPLOAD_SECONDS

        async def counted() -> Message:
            nonlocal received
            try:  # or a few stalled uploads would hold all of a replica's places
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise RefusalError(
                    408, f"the request took over {_UPLOAD_SECONDS} s to arrive"
                ) from None
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:  # a chunked body declares no length
                raise RefusalError(413, _TOO_LARGE)
            return message

        await self._app(scope, counted, send)

    def _fault(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        if self._key_sha256 is None:
            if not _is_local(scope, headers):
                return 403, f"without an API key, only this machine is served; set {KEY_VARIABLE}"
        elif scope["path"] not in _OPEN_PATHS:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(key_digest(key.strip()), self._key_sha256)
            if scheme.lower() != "bearer" or not is_right:
                return 401, "send the API key as `Authorization: Bearer KEY`"
        length = headers.get("content-length", "")
        return (413, _TOO_LARGE) if length.isdecimal() and int(length) > MAX_BODY_BYTES else None


def _is_local(scope: Scope, headers: Headers) -> bool:
    """Someone else may have opened Serve's port to all, and any web page can post to loopback."""
    try:
        names = [urlsplit(f"//{headers.get('host', 'localhost')}").hostname]
        names += [urlsplit(origin).hostname for origin in headers.getlist("origin")]
    except ValueError:
        return False
    return all(is_loopback(name or "") for name in [*names, (scope.get("client") or [""])[0]])
