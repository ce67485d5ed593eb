"""Defines the routes of the HTTP API and of the page.

The names and docstrings of the handlers are published in the OpenAPI document.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import HTMLResponse

from vqalab.bundles.request import validate_fields
from vqalab.errors import InputError, shortened
from vqalab.serving.bodies import read_json, read_question, require_small
from vqalab.serving.chat import Chat
from vqalab.serving.guard import Guard
from vqalab.serving.openapi import Answer, ask_body, chat_body
from vqalab.serving.responses import error_response, json_response
from vqalab.serving.service import Service
from vqalab.serving.web_page import build_page, preview_jpeg

_CLIENT_LEFT = 499


def create_app(service: Service, key_sha256: str | None) -> FastAPI:
    # FastAPI's documentation pages are turned off, since they load scripts from other hosts.
    app = FastAPI(title="vqalab", version=version("vqalab"), docs_url=None, redoc_url=None)
    app.add_middleware(Guard, key_sha256=key_sha256)
    for error_type in (InputError, HTTPException, ClientDisconnect):
        app.add_exception_handler(error_type, _handle_error)
    page, policy = build_page()
    preview_thread = ThreadPoolExecutor(1, "preview")  # One large image in memory is enough.

    @app.post("/v1/models/{name}/answer", response_model=Answer, openapi_extra=ask_body())
    async def answer(name: str, request: Request) -> Response:
        """Answer one question about one image."""
        service.require_model(name)
        return json_response(await service.answer(name, await read_question(request)))

    @app.post("/v1/chat/completions", openapi_extra=chat_body())
    async def complete_chat(request: Request) -> Response:
        """The same for OpenAI's clients. The message holds the answer alone."""
        chat = validate_fields(Chat, await read_json(request))
        service.require_model(chat.model)
        return chat.respond(await service.answer(chat.model, chat.to_request()))

    @app.get("/v1/models")
    async def list_models() -> dict[str, Any]:
        entries = [_model_entry(name, origin) for name, origin in service.origins.items()]
        return {"object": "list", "models": list(service.models), "data": entries}

    @app.get("/v1/models/{name}")
    async def describe_model(name: str) -> dict[str, Any]:
        """With its card: where it comes from, and its scores."""
        card = service.require_model(name).card
        return _model_entry(name, service.origins[name]) | {"card": card}

    @app.get("/health")
    async def health() -> dict[str, str]:
        if service.fault:
            raise HTTPException(503, "this replica's GPU has failed, and it is being replaced")
        return {"status": "ok"}

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(service.metrics.scrape(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def show_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": policy})

    @app.post("/preview", include_in_schema=False)
    async def preview(request: Request) -> Response:
        image = require_small(await request.body())
        jpeg = await asyncio.wrap_future(preview_thread.submit(preview_jpeg, image))
        return Response(jpeg, media_type="image/jpeg")

    return app


def _model_entry(name: str, origin: dict[str, Any]) -> dict[str, Any]:
    """Return a model as OpenAI's API lists one, with the run that it comes from."""
    return {"id": name, "object": "model", "created": 0, "owned_by": "vqalab"} | origin


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return error_response(_CLIENT_LEFT, "the client left")
    if not isinstance(error, HTTPException):
        return error_response(422, str(error))
    if error.detail in ("Not Found", "Method Not Allowed"):  # These come from Starlette's router.
        route = f"{request.method} {shortened(request.url.path)}"
        message = f"there is no route {route}; a question is a POST to /v1/models/NAME/answer"
        return error_response(error.status_code, message, "unknown_url")
    return error_response(error.status_code, error.detail)
