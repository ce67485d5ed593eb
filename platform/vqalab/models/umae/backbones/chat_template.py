"""Where a transformers processor puts the image, the prompt and the reply among its tokens."""

from contextlib import suppress
from typing import Any

from jinja2 import TemplateError
from PIL import Image

from vqalab.errors import InputError


def library_inputs(
    processor: Any, image: Image.Image | None, prompt: str, system: str | None = None
) -> Any:
    """Return the inputs that transformers itself would give the model."""
    if getattr(processor, "chat_template", None):
        turn = _user_turn(prompt, with_image=image is not None)
        opening = [system_turn(processor, system)] if system else []
        prompt = processor.apply_chat_template([*opening, turn], add_generation_prompt=True)
    options: dict[str, Any] = {"return_tensors": "pt"}
    # A template that writes the opening token itself must not get a second one.
    if (opening := processor.tokenizer.bos_token) and prompt.startswith(opening):
        options["add_special_tokens"] = False
    if image is None:
        return processor.tokenizer([prompt], **options)
    return processor(images=[image], text=[prompt], **options)


def reply_affixes(processor: Any) -> tuple[str, list[int]]:
    """Return any space that a chat template puts before a reply, and any token that closes it."""
    if not getattr(processor, "chat_template", None):
        return "", []
    turn = _user_turn("1", with_image=False)
    prompt = processor.apply_chat_template([turn], add_generation_prompt=True)
    reply = {"role": "assistant", "content": [{"type": "text", "text": "¶"}]}
    before, _, after = processor.apply_chat_template([turn, reply]).partition("¶")
    closing = processor.tokenizer.encode(after, add_special_tokens=False)
    special = [token for token in closing if token in processor.tokenizer.added_tokens_decoder]
    return " " if before == f"{prompt} " else "", special[:1]


def system_turn(processor: Any, text: str) -> dict[str, Any]:
    """Return a system message. Some templates read it only as a list, and some only as text."""
    for content in ([{"type": "text", "text": "¶"}], "¶"):
        turns = [{"role": "system", "content": content}, _user_turn("1", with_image=True)]
        with suppress(TemplateError, TypeError):
            written = processor.apply_chat_template(turns)
            if "¶" in written and "'¶'" not in written:  # It may print the list itself.
                parts = text if content == "¶" else [{"type": "text", "text": text}]
                return {"role": "system", "content": parts}
    raise InputError("model.system: this model's chat template takes no system message")


def _user_turn(prompt: str, *, with_image: bool) -> dict[str, Any]:
    text = {"type": "text", "text": prompt}
    return {"role": "user", "content": [{"type": "image"}, text] if with_image else [text]}
