"""The finetune as a competent user would write it: `Trainer`, mixed precision, dynamic padding."""

from collections.abc import Callable
from itertools import batched
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import BlipForQuestionAnswering, BlipProcessor, Trainer, TrainingArguments
from transformers.modeling_outputs import BaseModelOutput

from benchmarks.aokvqa import BACKBONE, PROMPTS, TRAIN
from vqalab.devices.precision import autocast

_Loader = Callable[[list[str]], torch.Tensor]
_IGNORED = -100


def finetune(
    splits: dict[str, list[dict]], precision: str, folder: Path, *, caches_vision: bool
) -> float:
    """Finetune and save BLIP, and return its validation loss as a mean over tokens."""
    processor = BlipProcessor.from_pretrained(BACKBONE)
    model = BlipForQuestionAnswering.from_pretrained(BACKBONE)
    model.vision_model.requires_grad_(False)

    def pixels(files: list[str]) -> torch.Tensor:
        images = [Image.open(file).convert("RGB") for file in files]
        return processor.image_processor(images, return_tensors="pt")["pixel_values"]

    if caches_vision:
        files = {question["image"] for name in ("train", "val") for question in splits[name]}
        pixels = _cache_vision(model, sorted(files), pixels, precision)

    def collate(instances: list[tuple[str, str, str]]) -> dict[str, Any]:
        files, prompts, targets = map(list, zip(*instances, strict=True))
        inputs = processor(text=prompts, padding=True, return_tensors="pt")
        inputs["pixel_values"] = pixels(files)
        outputs = processor.tokenizer(targets, padding=True, return_tensors="pt")
        tokens = outputs["input_ids"]
        tokens[:, 0] = model.config.text_config.bos_token_id
        labels = tokens.masked_fill(outputs["attention_mask"] == 0, _IGNORED)
        return {**inputs, "decoder_input_ids": tokens, "labels": labels}

    arguments = TrainingArguments(
        str(folder),
        num_train_epochs=TRAIN["epochs"],
        per_device_train_batch_size=TRAIN["batch_size"],
        per_device_eval_batch_size=TRAIN["batch_size"],
        learning_rate=TRAIN["lr"],
        lr_scheduler_type=TRAIN["schedule"],
        max_grad_norm=TRAIN["clip_norm"],
        bf16=precision == "bfloat16",
        fp16=precision == "float16",
        use_cpu=not torch.cuda.is_available(),
        optim="adamw_torch_fused",
        save_strategy="no",
        remove_unused_columns=False,
        report_to="none",
    )
    trainer = Trainer(model, arguments, collate, _instances(splits["train"]))
    trainer.train()
    trainer.save_model()

    total = count = 0
    with torch.no_grad():
        for batch in trainer.get_eval_dataloader(_instances(splits["val"])):
            tokens = int((batch["labels"][:, 1:] != _IGNORED).sum())
            total += tokens * trainer.model.eval()(**batch).loss.item()
            count += tokens
    return total / count


def _cache_vision(model: Any, files: list[str], pixels: _Loader, precision: str) -> _Loader:
    """Encode each image once, and make the model take those outputs in the place of pixels."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    vision, outputs = model.vision_model.to(device), {}
    with torch.no_grad(), autocast(device, precision):
        for batch in batched(files, TRAIN["batch_size"]):
            encoded = vision(pixels(list(batch)).to(device)).last_hidden_state
            outputs |= zip(batch, encoded.to("cpu", getattr(torch, precision)), strict=True)
    vision.forward = lambda pixel_values, **_: BaseModelOutput(last_hidden_state=pixel_values)
    return lambda files: torch.stack([outputs[file] for file in files])


def _instances(questions: list[dict]) -> list[tuple[str, str, str]]:
    """Return the image file, the prompt and the target of each training instance."""
    instances = []
    for question in questions:
        targets = {
            "q-a": [question["answer"]],
            "qa-e": question["explanations"],
            "q-ae": [f"{question['answer']} | {text}" for text in question["explanations"]],
        }
        for task, texts in targets.items():
            prompt = PROMPTS[task].format(**question)
            instances += [(question["image"], prompt, text) for text in texts]
    return instances
