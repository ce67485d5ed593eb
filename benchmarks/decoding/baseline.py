"""A sweep as a competent user would write it: batched `generate`, once for each setting."""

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
    processor = transformers.BlipProcessor.from_pretrained(BACKBONE)
    model = transformers.BlipForQuestionAnswering.from_pretrained(BACKBONE)
    learnt = {name.removeprefix("model."): own for name, own in load_file(weights).items()}
    if model.load_state_dict(learnt, strict=False).unexpected_keys:
        raise RuntimeError("the weights are not BLIP's")
    model.to(device, getattr(torch, precision)).eval()
    torch.manual_seed(0)

    texts: list[list[str]] = [[] for _ in settings]
    for start in range(0, len(questions), _BATCH):
        batch = questions[start : start + _BATCH]
        inputs = processor(
            images=[Image.open(own["image"]).convert("RGB") for own in batch],
            text=[PROMPTS["qa-e"].format(**own) for own in batch],
            padding=True,
            return_tensors="pt",
        ).to(device, model.dtype)
        with torch.inference_mode():
            generate = _from_states(model, inputs) if cache_encoder else _whole(model, inputs)
            for own, setting in zip(texts, settings, strict=True):
                tokens = generate(max_new_tokens=max_tokens, **_options(setting))
                own += processor.batch_decode(tokens, skip_special_tokens=True)
    return texts


def _whole(model: Any, inputs: Any) -> Any:
    return lambda **options: model.generate(**inputs, **options)


def _from_states(model: Any, inputs: Any) -> Any:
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
    if setting["strategy"] == "beam":
        return {"num_beams": setting["beams"]}
    if setting["strategy"] == "top-k":
        return {"do_sample": True, "top_k": setting["k"]}
    mass = "top_p" if setting["strategy"] == "nucleus" else "typical_p"
    return {"do_sample": True, "top_k": 0, mass: setting["p"]}
