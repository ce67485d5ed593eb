"""Reading a server's response as a reply, or as one of four kinds of failure.

The statuses that are tried again are those of OpenAI's guides and of its own client.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from vqalab.models.api.reply_store import Reply

_LONGEST_WAIT_SECONDS = 600
_QUOTED_CHARACTERS = 300


class RequestError(Exception):
    """The server will not answer this request, though it may answer others."""


class ServerError(Exception):
    """No request can succeed until the user has changed something."""


class TransientError(Exception):
    """The request may succeed if it is sent again, after at least `wait` seconds."""

    def __init__(self, cause: str, wait: float = 0) -> None:
        super().__init__(cause)
        self.wait = wait


class BusyError(TransientError):
    """The server takes no more requests for now, whichever they are."""


class _ContentPart(msgspec.Struct):
    type: str
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_ContentPart] | None = None
    refusal: str | None = None
    # Servers that separate the thinking from the text use one of these two names.
    reasoning: Any = None
    reasoning_content: Any = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    model: str | None = None


def read_response(status: int, headers: Mapping[str, str], body: str) -> Reply:
    """Return the reply in a response, or raise one of this module's errors."""
    if status == 200:
        return _read_completion(body)
    if status == 401:  # Its message is not quoted, since servers repeat a part of the key there.
        raise ServerError("HTTP 401: the key is missing or wrong; see model.key_variable")
    if 300 <= status < 400:
        target = headers.get("location", "").partition("?")[0][:_QUOTED_CHARACTERS]
        raise ServerError(
            f"HTTP {status}: it redirects to '{target}', where vqalab does not send your key or "
            "your images; if you trust that address, put it in model.url"
        )
    cause = f"HTTP {status}: {_error_message(body)}".removesuffix(": ")
    if status in (404, 405):
        raise ServerError(f"{cause}; check model.name and model.url, which usually ends in /v1")
    if status in (402, 403, 407) or (status == 429 and "insufficient_quota" in body):
        raise ServerError(cause)
    if status not in (408, 409, 429) and status < 500:
        raise RequestError(cause)
    if (wait := retry_after(headers)) > _LONGEST_WAIT_SECONDS:
        raise ServerError(f"{cause}; it asks for a wait of {wait / 60:,.0f} minutes")
    raise (BusyError if status in (429, 503) else TransientError)(cause, wait)


def retry_after(headers: Mapping[str, str]) -> float:
    """Return the seconds that a response asks to wait, given as a number or a date, or else 0."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) / per_second) < math.inf:
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        date = parsedate_to_datetime(headers["retry-after"])
        return max((date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds(), 0)
    return 0


def _read_completion(body: str) -> Reply:
    try:
        completion = msgspec.json.decode(body, type=_Completion)
        choice = completion.choices[0]
    except (msgspec.DecodeError, IndexError):
        # A gateway that has already sent its status reports a later failure in this way.
        raise TransientError(f"it sent no chat completion: {_error_message(body)}") from None
    message, ending = choice.message, choice.finish_reason
    if ending in ("error", "abort"):
        raise TransientError(f"the reply broke off with '{ending}'")
    if ending == "content_filter":
        raise RequestError("the server's content filter withheld the reply")
    text, has_thought = message.content, bool(message.reasoning or message.reasoning_content)
    if isinstance(text, list):
        has_thought |= any(part.type == "thinking" for part in text)
        text = "".join(part.text for part in text if part.type == "text")
    if text is None and not message.refusal and ending != "length":
        raise RequestError("the reply has no text")
    return Reply(
        text=text or "",
        model=completion.model or "",
        date=datetime.now(UTC).date().isoformat(),
        was_cut_off=ending == "length",
        has_thought=has_thought,
        is_refusal=bool(message.refusal),
    )


def _error_message(body: str) -> str:
    """Return the message in an error's body, wherever this server puts it, as one short line."""
    message: Any = body
    with suppress(msgspec.DecodeError):
        message = msgspec.json.decode(body)
    for name in ("error", "detail", "message"):
        if isinstance(message, dict):
            message = message.get(name) or message
    line = " ".join(str(message).split())[:_QUOTED_CHARACTERS].rstrip(".")
    return "".join(filter(str.isprintable, line))
