"""Describes, for the OpenAPI document, the bodies that the routes read and write by hand.

The document publishes each class's title and docstring, and refers to `Answer`, `MemberVote` and
`Alternative` by their class names. So those names are public, and notes on them are comments.
"""

from typing import Any

from pydantic import BaseModel, Field

from vqalab.bundles.request import AskFields
from vqalab.serving.chat import Chat


# This is the JSON body of a request to `/v1/models/{name}/answer`.
class AskBody(AskFields, title="Asking"):
    image: str = Field(description="The image's bytes in base64, or a data URL.")


class Alternative(BaseModel):
    answer: str
    confidence: float


# A model's reply and the reply of an ensemble's member have these fields in common.
class _ReplyFields(BaseModel):
    answer: str
    confidence: float | None = None
    alternatives: list[Alternative]
    choice: str | None = None
    perplexities: list[dict[str, Any]] | None = Field(None, description="UMAE's, for each choice.")
    explanation: str | None = None
    explained: str | None = Field(None, description="The answer that the explanation is of.")
    objects: list[str] | None = None
    route: str | None = Field(None, description="GVQA's: yes/no or other.")
    concepts: list[dict[str, Any]] | None = None
    cluster: dict[str, Any] | None = None
    extracted_concept: str | None = None
    attention: list[list[float]] | None = Field(None, description="Rows of a grid over the image.")
    unknown_words: list[str] | None = Field(None, description="No training question had these.")
    notes: list[str] | None = None


# This is the reply of one member of an ensemble.
class MemberVote(_ReplyFields):
    name: str


# This is the whole reply to a question.
class Answer(_ReplyFields):
    model: str
    origin: dict[str, Any] = Field(description="The study and run that the model comes from.")
    members: list[MemberVote] | None = None


def ask_body() -> dict[str, Any]:
    """Return the OpenAPI description of a question, which is sent as JSON or as a form."""
    form = AskBody.model_json_schema()
    form["properties"]["image"] = {"type": "string", "format": "binary"}
    return _body({"application/json": AskBody.model_json_schema(), "multipart/form-data": form})


def chat_body() -> dict[str, Any]:
    """Return the OpenAPI description of a chat request, with its nested schemas inlined."""
    schema = Chat.model_json_schema()
    definitions = schema.pop("$defs")

    def inline(value: Any) -> Any:
        if isinstance(value, dict):
            target = definitions[value["$ref"].rpartition("/")[2]] if "$ref" in value else value
            return {name: inline(item) for name, item in target.items()}
        return [inline(item) for item in value] if isinstance(value, list) else value

    return _body({"application/json": inline(schema)})


def _body(schemas: dict[str, Any]) -> dict[str, Any]:
    content = {media_type: {"schema": schema} for media_type, schema in schemas.items()}
    return {"requestBody": {"required": True, "content": content}}
