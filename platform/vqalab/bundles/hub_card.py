"""The part of an exported model's card that says how to prompt it with transformers alone."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from vqalab.decoding.settings import ANSWER, JOINT, TASKS
from vqalab.models.prompting.templates import LETTER, Example
from vqalab.models.umae.design import Design

if TYPE_CHECKING:
    from vqalab.models.umae.hub_folder import Usage


def front_matter(design: Design, *, is_adapter: bool) -> str:
    """Return the lines from which the hub learns what a model is."""
    base = design.backbone.model
    lines = [f"library_name: {'peft' if is_adapter else 'transformers'}"]
    lines += [f"base_model: {base.name}"] if base.hub_revision else []
    return "\n".join(["---", *lines, "---", "", ""])


def instructions(
    design: Design,
    usage: "Usage",
    tokens: list[str],
    dataset: int,
    max_tokens: int,
    is_adapter: bool,
) -> str:
    """Return the card's prompts and a program that uses them. `tokens` are the added tokens."""
    prompts = {}
    for name in design.prompts:
        task = TASKS.index(ANSWER if name == LETTER else name)
        opening = tokens[task] + tokens[len(TASKS) + dataset] if tokens else ""
        placeholders = {key: f"{{{key}}}" for key in design.values(name, Example("", ""))}
        prompts[name] = opening + design.fill(name, placeholders, ["{objects}"])
    program = [
        *_loading(design, usage, is_adapter),
        "",
        f"PROMPTS = {json.dumps(prompts, indent=4)}",
    ]
    program += ["", "", *_answering(design, usage, max_tokens)]
    first = next(iter(prompts))
    example = (
        f'generate(Image.open("photo.jpg"), PROMPTS["{first}"].format(question="What is it?"))'
    )
    notes = [
        f"Call it as `{example}`.",
        "vqalab puts single spaces between a prompt's words. It scores an answer in lower case and "
        "without a closing full stop.",
        "This decodes greedily. The scores above are for the study's own decoding and precision.",
    ]
    if JOINT in prompts:
        notes.append(
            f"A reply to `{JOINT}` is the answer, `{design.separator}` and an explanation."
        )
    if design.most_objects:
        notes.append(f"`{{objects}}` is up to {design.most_objects} names, joined by commas.")
    if design.shows_choices:
        notes.append("`{choices}` has a line such as `A. red` for each choice.")
    listed = "\n".join(f"- {note}" for note in notes)
    return "\n## Prompts and use\n\n```python\n{}\n```\n\n{}\n".format("\n".join(program), listed)


def _loading(design: Design, usage: "Usage", is_adapter: bool) -> list[str]:
    lines = ["import transformers as tf", "from PIL import Image", ""]
    lines += ['FOLDER = "."  # the folder that holds this card']
    lines += ["processor = tf.AutoProcessor.from_pretrained(FOLDER)"]
    base, arguments = design.backbone.model, ["FOLDER"]
    if is_adapter:
        lines += [f"BASE = {json.dumps(base.public_name)}"]
        arguments = ["BASE", *([f'revision="{base.hub_revision}"'] if base.hub_revision else [])]
    if usage.quantization:
        settings = "".join(f"    {name}={value!r},\n" for name, value in usage.quantization.items())
        lines += [f"four_bits = tf.BitsAndBytesConfig(\n{settings})"]
        arguments += ["quantization_config=four_bits"]
    arguments += ['dtype="float32"']
    lines += [f"model = tf.{usage.model_class}.from_pretrained({', '.join(arguments)})"]
    if usage.embedding_rows:
        lines += [f"model.resize_token_embeddings({usage.embedding_rows}, mean_resizing=False)"]
    if is_adapter:
        lines += ["model.load_adapter(FOLDER)"]
    if is_adapter or _is_blip(design):
        writer = "model.text_decoder" if _is_blip(design) else "model"
        lines += [f"{writer}.generation_config = tf.GenerationConfig.from_pretrained(FOLDER)"]
    return lines


def _answering(design: Design, usage: "Usage", max_tokens: int) -> list[str]:
    body, options = ['image = image.convert("RGB")'], dict(usage.processor_options)
    if side := design.backbone.image_size:
        body += [f"image = image.resize(({side}, {side}), Image.Resampling.BICUBIC)"]
    if usage.is_chat:
        turns = "".join(f"{turn!r}, " for turn in usage.opening_turns)
        options = {"processor_kwargs": options} if options else {}
        body += [
            'content = [{"type": "image", "image": image}, {"type": "text", "text": prompt}]',
            f'turns = [{turns}{{"role": "user", "content": content}}]',
            "inputs = processor.apply_chat_template(",
            "    turns, add_generation_prompt=True, tokenize=True, return_dict=True, "
            f'return_tensors="pt"{_keywords(options)}',
            ")",
        ]
    else:
        arguments = f'images=image, text=prompt, return_tensors="pt"{_keywords(options)}'
        body += [f"inputs = processor({arguments})"]
    # `generate` counts a forced second start token among the new ones.
    more = f" + {usage.start_tokens - 1}" if usage.start_tokens > 1 else ""
    more += ", interpolate_pos_encoding=True" if _is_blip(design) else ""
    body += [f"output = model.generate(**inputs.to(model.device), max_new_tokens=max_tokens{more})"]
    start = usage.start_tokens or 'inputs["input_ids"].shape[1]'
    body += [f"return processor.decode(output[0, {start}:], skip_special_tokens=True).strip()"]
    head = f"def generate(image, prompt, max_tokens={max_tokens}):"
    return [head, *(f"    {line}" for line in body)]


def _keywords(options: Mapping[str, object]) -> str:
    return "".join(f", {name}={value!r}" for name, value in options.items())


def _is_blip(design: Design) -> bool:
    return design.backbone.config["model_type"] == "blip"
