"""Defines the HTTP API and serves the page.

The names and docstrings of the handlers are published in the OpenAPI document.
"""

import base64
import hashlib
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import HTMLResponse

from vqalab.bundles.request import validate_fields
from vqalab.errors import InputError
from vqalab.serving.bodies import read_json, read_question
from vqalab.serving.chat import Chat
from vqalab.serving.guard import Guard
from vqalab.serving.openapi import Answer, ask_body, chat_body
from vqalab.serving.responses import error_response, json_response
from vqalab.serving.service import Service

_CLIENT_LEFT = 499


def create_app(service: Service, key_sha256: str | None) -> FastAPI:
    # FastAPI's documentation pages are turned off, since they load scripts from other hosts.
    app = FastAPI(title="vqalab", version=version("vqalab"), docs_url=None, redoc_url=None)
    app.add_middleware(Guard, key_sha256=key_sha256)
    for error_type in (InputError, HTTPException, ClientDisconnect):
        app.add_exception_handler(error_type, _handle_error)
    page, policy = _build_page()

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
        entries = [_model_entry(name, model.card) for name, model in service.models.items()]
        return {"object": "list", "models": list(service.models), "data": entries}

    @app.get("/v1/models/{name}")
    async def describe_model(name: str) -> dict[str, Any]:
        """With its card: where it comes from, and its scores."""
        card = service.require_model(name).card
        return _model_entry(name, card) | {"card": card}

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

    return app


def _model_entry(name: str, card: dict[str, Any]) -> dict[str, Any]:
    """Return a model as OpenAI's API lists one, with its label and seed added for the page."""
    entry = {"id": name, "object": "model", "created": 0, "owned_by": "vqalab"}
    return entry | {"label": card["label"], "seed": card["seed"]}


async def _handle_error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return error_response(error.status_code, error.detail)
    if isinstance(error, ClientDisconnect):
        return error_response(_CLIENT_LEFT, "the client left")
    return error_response(422, str(error))


def _build_page() -> tuple[str, str]:
    """Return the page with its script and style inlined, and a policy that lets only those run."""
    folder = files("vqalab.serving") / "page"
    page = (folder / "index.html").read_text("utf-8")
    policy = ["default-src 'none'", "img-src blob: data:", "connect-src 'self'"]
    for tag, name in (("script", "page.js"), ("style", "page.css")):
        text = (folder / name).read_text("utf-8")
        page = page.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        policy.append(f"{tag}-src 'sha256-{digest}'")
    return page, "; ".join([*policy, "frame-ancestors 'none'"])
