"""Builds JSON responses, with errors in the shape that OpenAI's clients read."""

from typing import Any

import msgspec
from starlette.responses import Response


def json_response(content: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def error_response(status: int, message: str) -> Response:
    kind = "invalid_request_error" if status < 500 else "server_error"
    text = message.encode(errors="replace").decode()  # The message may quote invalid Unicode.
    response = json_response({"error": {"message": text, "type": kind, "code": status}}, status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
