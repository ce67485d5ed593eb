"""OpenAI's chat completions, so that existing clients and evaluation harnesses work."""

import time
import uuid
from typing import Any, Literal

import msgspec
from pydantic import BaseModel, Field, ValidationError
from starlette.responses import Response

from vqalab.bundles.replies import Reply
from vqalab.bundles.request import AskRequest, first_problem
from vqalab.errors import InputError
from vqalab.serving.bodies import image_bytes
from vqalab.serving.errors import json_response


class ImageUrl(BaseModel):
    url: str = Field(description="A data URL.")


class Part(BaseModel):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: ImageUrl | None = None


class Message(BaseModel):
    role: str
    content: str | list[Part] | None = None

    @property
    def parts(self) -> list[Part]:
        if isinstance(self.content, str):
            return [Part(type="text", text=self.content)]
        return self.content or []


class Chat(BaseModel):
    """Sampling options are ignored: a bundle decodes as it was evaluated."""

    model: str
    messages: list[Message] = Field(max_length=1000)
    stream: bool | None = None
    n: Literal[1] | None = None
    choices: Any = None
    explain: bool = Field(False, description="Fills the reply's field `vqalab` in full.")

    @classmethod
    def of(cls, body: dict[str, Any]) -> "Chat":
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            raise InputError(first_problem(error)) from None

    def question(self) -> AskRequest:
        """The user's last text, about the last picture that they sent."""
        turns = [message.parts for message in self.messages if message.role == "user"]
        pictures = [[part.image_url for part in turn if part.image_url] for turn in turns]
        shown = next(filter(None, reversed(pictures)), [])
        if len(shown) != 1:
            raise InputError(
                f"messages: expected one image_url in a user's message, not {len(shown)}"
            )
        text = " ".join(part.text for part in turns[-1] if part.text)
        fields = {"question": text, "choices": self.choices, "explain": self.explain}
        return AskRequest.of(image_bytes(shown[0].url), fields)

    def completion(self, reply: Reply) -> Response:
        message = {"role": "assistant", "content": reply.get("choice", reply["answer"])}
        body = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion.chunk" if self.stream else "chat.completion",
            "created": int(time.time()),
            "model": self.model,
            "choices": [
                {
                    "index": 0,
                    "delta" if self.stream else "message": message,
                    "finish_reason": "stop",
                }
            ],
            "vqalab": reply,
        }
        if not self.stream:
            return json_response(body)
        events = b"data: " + msgspec.json.encode(body) + b"\n\ndata: [DONE]\n\n"
        return Response(events, media_type="text/event-stream")
