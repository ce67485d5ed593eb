"""Speaks OpenAI's chat completions API, so that existing clients and evaluation harnesses work.

The titles and docstrings of these classes are published in the OpenAPI document.
"""

import time
import uuid
from typing import Any, Literal

import msgspec
from pydantic import BaseModel, Field
from starlette.responses import Response

from vqalab.bundles.replies import Reply
from vqalab.bundles.request import AskRequest
from vqalab.errors import InputError
from vqalab.serving.bodies import decode_base64_image
from vqalab.serving.responses import json_response


class ImageUrl(BaseModel):
    url: str = Field(description="A data URL.")


# A message's content is a list of these, each a text or an image.
class ContentItem(BaseModel, title="Part"):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: ImageUrl | None = None


class Message(BaseModel):
    role: str
    content: str | list[ContentItem] | None = None

    @property
    def items(self) -> list[ContentItem]:
        if isinstance(self.content, str):
            return [ContentItem(type="text", text=self.content)]
        return self.content or []


# This is the body of a chat completion request.
class Chat(BaseModel):
    """Sampling options are ignored: a bundle decodes as it was evaluated."""

    model: str
    messages: list[Message] = Field(max_length=1000)
    stream: bool | None = None
    n: Literal[1] | None = None
    choices: Any = None
    explain: bool = Field(False, description="Fills the reply's field `vqalab` in full.")

    def to_request(self) -> AskRequest:
        """Return the user's last text, as a question about the last image that they sent."""
        turns = [message.items for message in self.messages if message.role == "user"]
        urls: list[str] = []
        for turn in turns:
            urls = [item.image_url.url for item in turn if item.image_url] or urls
        if len(urls) != 1:
            raise InputError(
                "messages: a question is about one image, given as an image_url in a user's "
                f"message, and this one has {len(urls) or 'none'}"
            )
        text = " ".join(item.text for item in turns[-1] if item.text)
        fields = {"question": text, "choices": self.choices, "explain": self.explain}
        return AskRequest.parse(decode_base64_image(urls[0]), fields)

    def respond(self, reply: Reply) -> Response:
        """Return `reply` as a chat completion, or as a stream of one chunk."""
        message = {"role": "assistant", "content": reply.get("choice", reply["answer"])}
        message_key = "delta" if self.stream else "message"
        body = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion.chunk" if self.stream else "chat.completion",
            "created": int(time.time()),
            "model": self.model,
            "choices": [{"index": 0, message_key: message, "finish_reason": "stop"}],
            "vqalab": reply,
        }
        if not self.stream:
            return json_response(body)
        events = b"data: " + msgspec.json.encode(body) + b"\n\ndata: [DONE]\n\n"
        return Response(events, media_type="text/event-stream")
