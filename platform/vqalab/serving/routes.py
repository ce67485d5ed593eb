"""The HTTP API and the page."""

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

from vqalab.errors import InputError
from vqalab.serving.bodies import json_body, question_of
from vqalab.serving.chat import Chat
from vqalab.serving.errors import RefusalError, json_response, refusal
from vqalab.serving.guard import Guard
from vqalab.serving.openapi import Answer, asking_body, chat_body
from vqalab.serving.service import Service

_CLIENT_LEFT = 499


def create_app(service: Service, key_sha256: str | None) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from other hosts.
    app = FastAPI(title="vqalab", version=version("vqalab"), docs_url=None, redoc_url=None)
    app.add_middleware(Guard, key_sha256=key_sha256)
    for kind in (RefusalError, InputError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _refused)
    page, policy = _page()

    @app.post("/v1/models/{name}/answer", response_model=Answer, openapi_extra=asking_body())
    async def answer(name: str, request: Request) -> Response:
        """Answer one question about one image."""
        service.require(name)
        return json_response(await service.answer(name, await question_of(request)))

    @app.post("/v1/chat/completions", openapi_extra=chat_body())
    async def complete_chat(request: Request) -> Response:
        """The same for OpenAI's clients. The message holds the answer alone."""
        chat = Chat.of(await json_body(request))
        service.require(chat.model)
        return chat.completion(await service.answer(chat.model, chat.question()))

    @app.get("/v1/models")
    async def list_models() -> dict[str, Any]:
        listed = [_listing(name, service) for name in service.models]
        return {"object": "list", "models": list(service.models), "data": listed}

    @app.get("/v1/models/{name}")
    async def describe_model(name: str) -> dict[str, Any]:
        """With its card: where it comes from, and its scores."""
        return _listing(name, service) | {"card": service.require(name).card}

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(service.metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def show_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": policy})

    return app


def _listing(name: str, service: Service) -> dict[str, Any]:
    card = service.require(name).card
    own = {"label": card["label"], "seed": card["seed"]}
    return {"id": name, "object": "model", "created": 0, "owned_by": "vqalab"} | own


async def _refused(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail)
    if isinstance(error, ClientDisconnect):
        return refusal(_CLIENT_LEFT, "the client left")
    return refusal(error.status if isinstance(error, RefusalError) else 422, str(error))


def _page() -> tuple[str, str]:
    """The page in one piece, and a policy that lets just its own script and style run."""
    folder = files("vqalab.serving") / "page"
    page, sources = (folder / "index.html").read_text("utf-8"), []
    for tag, name in (("script", "page.js"), ("style", "page.css")):
        text = (folder / name).read_text("utf-8")
        page = page.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        sources.append(f"{tag}-src 'sha256-{digest}'")
    fixed = ("default-src 'none'", "img-src blob: data:", "connect-src 'self'")
    return page, "; ".join([*fixed, *sources, "frame-ancestors 'none'"])
