"""Where a transformers processor puts the image, the prompt and the output among its tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

from PIL import Image

_FIRST, _SECOND = "1", "2"


@dataclass(frozen=True)
class Frame:
    """The tokens before and after a prompt's own. An image's placeholders are among them."""

    head: Sequence[int]
    tail: Sequence[int]

    @classmethod
    def of(cls, processor: Any, image: Image.Image | None) -> "Frame":
        """Found as what two different prompts have in common."""
        first, second = (
            processed(processor, image, text)["input_ids"][0].tolist() for text in (_FIRST, _SECOND)
        )
        head = commonprefix([first, second])  # noqa: RUF071 (these are not paths)
        tail = commonprefix([first[::-1], second[::-1]])[::-1]  # noqa: RUF071
        return cls(head, tail)


def processed(processor: Any, image: Image.Image | None, prompt: str) -> Any:
    """The inputs that the library itself would give the model."""
    if getattr(processor, "chat_template", None):
        turn = _asking(prompt, with_image=image is not None)
        prompt = processor.apply_chat_template([turn], add_generation_prompt=True)
    if image is None:
        return processor.tokenizer([prompt], return_tensors="pt", **_once_only(processor, prompt))
    options = _once_only(processor, prompt)
    return processor(images=[image], text=[prompt], return_tensors="pt", **options)


def reply_frame(processor: Any) -> tuple[str, list[int]]:
    """The text that a chat template puts before a reply, and the token that closes it."""
    if not getattr(processor, "chat_template", None):
        return "", []
    turn = _asking(_FIRST, with_image=False)
    asked = processor.apply_chat_template([turn], add_generation_prompt=True)
    reply = {"role": "assistant", "content": [{"type": "text", "text": "¶"}]}
    lead, _, closing = processor.apply_chat_template([turn, reply]).partition("¶")
    closers = processor.tokenizer.encode(closing, add_special_tokens=False)
    special = [token for token in closers if token in processor.tokenizer.added_tokens_decoder]
    return " " * (lead == f"{asked} "), special[:1]


def _asking(prompt: str, *, with_image: bool) -> dict[str, Any]:
    content = [*[{"type": "image"}] * with_image, {"type": "text", "text": prompt}]
    return {"role": "user", "content": content}


def _once_only(processor: Any, prompt: str) -> dict[str, bool]:
    """A template that writes the opening token itself must not get a second."""
    opening = processor.tokenizer.bos_token
    return {"add_special_tokens": False} if opening and prompt.startswith(opening) else {}
