"""Builds JSON responses, with errors in the shape that OpenAI's clients read."""

from typing import Any

import msgspec
from starlette.responses import Response

# An error's `code` is a name, and OpenAI's own where it has one.
_CODES = {
    400: "invalid_body",
    401: "invalid_api_key",
    403: "not_local",
    404: "model_not_found",
    408: "upload_too_slow",
    413: "request_too_large",
    422: "invalid_value",
    500: "model_failed",
    503: "unavailable",
}


def json_response(content: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def error_response(status: int, message: str, code: str | None = None) -> Response:
    kind = "invalid_request_error" if status < 500 else "server_error"
    text = message.encode(errors="replace").decode()  # The message may quote invalid Unicode.
    error = {"message": text, "type": kind, "code": code or _CODES.get(status)}
    response = json_response({"error": error}, status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
