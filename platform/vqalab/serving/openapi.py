"""What the OpenAPI document says of the bodies that the routes read and write themselves."""

from typing import Any

from pydantic import BaseModel, Field

from vqalab.bundles.request import Wording
from vqalab.serving.chat import Chat


class Asking(Wording):
    image: str = Field(description="The image's bytes in base64, or a data URL.")


class Alternative(BaseModel):
    answer: str
    confidence: float


class Vote(BaseModel):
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
    notes: list[str] | None = None


class MemberVote(Vote):
    name: str


class Answer(Vote):
    model: str
    members: list[MemberVote] | None = None


def asking_body() -> dict[str, Any]:
    form = Asking.model_json_schema()
    form["properties"]["image"] = {"type": "string", "format": "binary"}
    return _body({"application/json": Asking.model_json_schema(), "multipart/form-data": form})


def chat_body() -> dict[str, Any]:
    schema = Chat.model_json_schema()
    definitions = schema.pop("$defs")

    def inlined(value: Any) -> Any:
        if isinstance(value, dict):
            own = definitions[value["$ref"].rpartition("/")[2]] if "$ref" in value else value
            return {name: inlined(item) for name, item in own.items()}
        return [inlined(item) for item in value] if isinstance(value, list) else value

    return _body({"application/json": inlined(schema)})


def _body(schemas: dict[str, Any]) -> dict[str, Any]:
    content = {kind: {"schema": schema} for kind, schema in schemas.items()}
    return {"requestBody": {"required": True, "content": content}}
