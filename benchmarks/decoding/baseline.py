"""A sweep as a competent user would write it: batched `generate`, once for each setting."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

from benchmarks.aokvqa import BACKBONE, PROMPTS

_BATCH = 32


def sweep(
    weights: Path,
    questions: list[dict],
    settings: list[dict[str, Any]],
    max_tokens: int,
    precision: str,
    device: str,
    cache_encoder: bool,
) -> list[list[str]]:
    """Return each setting's explanations, one for each question."""
    processor = transformers.BlipProcessor.from_pretrained(BACKBONE)
    model = transformers.BlipForQuestionAnswering.from_pretrained(BACKBONE)
    trained = {name.removeprefix("model."): value for name, value in load_file(weights).items()}
    if model.load_state_dict(trained, strict=False).unexpected_keys:
        raise RuntimeError("the weights are not BLIP's")
    model.to(device, getattr(torch, precision)).eval()
    torch.manual_seed(0)

    texts: list[list[str]] = [[] for _ in settings]
    for start in range(0, len(questions), _BATCH):
        batch = questions[start : start + _BATCH]
        inputs = processor(
            images=[Image.open(question["image"]).convert("RGB") for question in batch],
            text=[PROMPTS["qa-e"].format(**question) for question in batch],
            padding=True,
            return_tensors="pt",
        ).to(device, model.dtype)
        with torch.inference_mode():
            generate = partial(model.generate, **inputs)
            if cache_encoder:
                generate = _encode_once(model, inputs)
            for outputs, setting in zip(texts, settings, strict=True):
                tokens = generate(max_new_tokens=max_tokens, **_options(setting))
                outputs += processor.batch_decode(tokens, skip_special_tokens=True)
    return texts


def _encode_once(model: Any, inputs: Any) -> Any:
    """Run the encoders once, and return a `generate` that runs only the decoder."""
    image = model.vision_model(inputs["pixel_values"])[0]
    mask, config = inputs["attention_mask"], model.config.text_config
    states = model.text_encoder(inputs["input_ids"], mask, encoder_hidden_states=image)[0]
    return lambda **options: model.text_decoder.generate(
        torch.full_like(mask[:, :1], config.bos_token_id),
        encoder_hidden_states=states,
        encoder_attention_mask=mask,
        eos_token_id=config.sep_token_id,
        pad_token_id=config.pad_token_id,
        **options,
    )


def _options(setting: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `generate` that mean the same as one of our settings."""
    if setting["strategy"] == "beam":
        return {"num_beams": setting["beams"]}
    if setting["strategy"] == "top-k":
        return {"do_sample": True, "top_k": setting["k"]}
    mass = "top_p" if setting["strategy"] == "nucleus" else "typical_p"
    return {"do_sample": True, "top_k": 0, mass: setting["p"]}
