"""The keys of a study's `model` block for a model behind an API. `docs/api.md` describes each."""

import re
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator

from vqalab.decoding.settings import ANSWER, EXPLAIN, JOINT, Task
from vqalab.models.prompting.settings import PromptSettings

ROUTE = "/chat/completions"
_RESERVED_FIELDS = ("model", "messages", "stream", "n")
_KEY_ADVICE = "put the key in an environment variable, and that variable's name in key_variable"


class ApiSettings(PromptSettings):
    """Where the model is, what it is asked, and how hard its server may be pressed."""

    url: str
    """The API's base address, which usually ends in `/v1`."""
    name: str = Field(min_length=1)
    """What the server calls the model."""
    revision: str = ""
    """Kept replies count only for the same text here, so a new one has everything asked again."""
    key_variable: str | None = None
    """The environment variable that holds the key. Without it, no key is sent."""
    request: dict[str, JsonValue] = Field(default_factory=dict)
    """These fields are added to each request. A null takes one of vqalab's own out."""
    tasks: tuple[Task, ...] = (ANSWER,)
    choice: Literal["letter", "word-vectors"] = "letter"
    explain: Literal["own", "gold"] = "own"
    """Whether QA→E is given the model's answer or the right one."""
    image_size: int | None = Field(None, ge=16, le=8192)
    """An image with a longer side than this is shrunk before it is sent."""
    test_image: Literal["own", "none", "random"] = "own"
    highlights: bool = True
    """VCR's boxes are drawn on the image."""
    concurrency: int = Field(8, ge=1, le=256)
    timeout: float = Field(300, gt=0)
    """One attempt may take this many seconds."""
    retries: int = Field(6, ge=0, le=100)

    # A secret may have been pasted into either of the next two, so no error quotes their values.
    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        try:
            parts = urlsplit(url := url.strip())
            is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_address = False
        if not is_address or re.search(r"\s", url):
            raise ValueError("expected an address such as http://127.0.0.1:8000/v1")
        if "@" in parts.netloc or "?" in url or "#" in url:
            raise ValueError(f"is shown in reports, so it cannot hold @, ? or #; {_KEY_ADVICE}")
        return url.rstrip("/").removesuffix(ROUTE)

    @field_validator("key_variable")
    @classmethod
    def _check_variable(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError(f"expected a name in capitals, such as OPENAI_API_KEY; {_KEY_ADVICE}")
        return name

    @field_validator("request")
    @classmethod
    def _check_request(cls, fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name in fields:
            if name in _RESERVED_FIELDS:
                raise ValueError(f"'{name}' is set by vqalab, and cannot be changed here")
            if re.fullmatch(r"(x.)?api.?key|authorization|(extra_)?headers", name, re.IGNORECASE):
                raise ValueError(f"is shown in reports, so it cannot hold '{name}'; {_KEY_ADVICE}")
        return fields

    @field_validator("tasks", mode="before")
    @classmethod
    def _check_tasks(cls, value: Any) -> Any:
        names = value if isinstance(value, list | tuple) else [value]
        for route in ((ANSWER,), (ANSWER, EXPLAIN), (JOINT,)):
            if sorted(map(str, names)) == sorted(route):
                return route
        raise ValueError("expected q-a, [q-a, qa-e] or q-ae")
