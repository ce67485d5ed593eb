"""A few real A-OKVQA questions and a study on them, which the UMAE benchmarks start from."""

import json
import os
from pathlib import Path
from typing import Any

BACKBONE = "Salesforce/blip-vqa-base"
# These are in plain words, so that transformers' own model can take the same prompts and weights.
PROMPTS = {
    "q-a": "answer: {question}",
    "qa-e": "explain: {question} answer: {answer}",
    "q-ae": "answer and explain: {question}",
}
TRAIN = {
    "epochs": 1,
    "batch_size": 16,
    "lr": 3e-5,
    "schedule": "linear",
    "warmup": 0.0,
    "clip_norm": 1.0,
}


def write_study(folder: Path, counts: dict[str, int]) -> tuple[Path, dict[str, list[dict]]]:
    """Write a study with `counts` questions in each split. Return its file and those questions."""
    data = Path(os.environ.get("VQALAB_TEST_DATA", "../shared/data")).resolve() / "mini"
    images = {int(file.stem[-12:]): str(file) for file in data.glob("coco/*/*.jpg")}
    records = iter(json.loads((data / "aokvqa/aokvqa_v1p0_train.json").read_bytes()))
    splits = {
        split: [_question(next(records), split, images) for _ in range(count)]
        for split, count in counts.items()
    }
    questions = [question for split in splits.values() for question in split]
    (folder / "questions.json").write_text(json.dumps(questions))
    model = {"backbone": BACKBONE, "finetune": "frozen-vision", "prompt_tokens": False}
    study = {
        "data": {"format": "table", "path": "questions.json"},
        "model": {"family": "umae", "prompts": PROMPTS, **model},
        "train": TRAIN,
        "score": {"metrics": ["rouge_l"], "tokenizer": "none"},
    }
    (folder / "study.yaml").write_text(json.dumps(study))
    return folder / "study.yaml", splits


def _question(record: dict[str, Any], split: str, images: dict[int, str]) -> dict[str, Any]:
    return {
        "id": record["question_id"],
        "image": images[record["image_id"]],
        "question": record["question"],
        "answer": record["choices"][record["correct_choice_idx"]].lower(),
        "explanations": record["rationales"],
        "split": split,
    }
