"""UMAE's 30 decoding settings for QA→E, on a briefly finetuned BLIP, from images on disk."""

import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchmarks.aokvqa import write_study
from benchmarks.decoding.baseline import sweep
from benchmarks.stages import run_stages
from vqalab.api.studies import load_plan
from vqalab.data.text import words
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Stage
from vqalab.training.loop import WEIGHTS

SIZES = {"small": 16, "large": 64}
SETTINGS = [
    {"strategy": "beam", "beams": 5},
    *({"strategy": "top-k", "k": k} for k in (50, *range(100, 1001, 100))),
    *({"strategy": name, "p": p / 10} for name in ("nucleus", "typical") for p in range(1, 10)),
]
MAX_TOKENS = 48
_OTHER_SEEDS = (1, 2, 3, 4)
# Untuned, BLIP would say a word or two, and decoding would cost almost nothing.
_FINETUNING = {"train": 64, "val": 1}


def measure(size: str) -> dict[str, Any]:
    """Time each side in this process, from loading the weights to having all texts."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with tempfile.TemporaryDirectory() as name:
        study, splits = write_study(Path(name), _FINETUNING | {"test": SIZES[size]})
        changes = {
            "model.cache_vision": False,  # Our time then includes the vision model.
            "model.explain": "gold",
            "decode.qa-e": [setting | {"max_tokens": MAX_TOKENS} for setting in SETTINGS],
        }
        plan = load_plan(study, changes, Path(name) / "workspace")
        cell, context = plan.entries[0].cell, plan.context
        scored = (part for option in cell.sweeper.sweeps[0].options for part in option.scored)
        stages = [part.predictions for part in scored if part.name == "test"]
        run_stages(context.state, stages[0].dependencies, device)

        started = time.perf_counter()
        run_stages(context.state, stages, device)
        seconds = {"ours": time.perf_counter() - started}
        texts = {"ours": _texts(stages, context)}
        # Our samplers share a question's random numbers, so one seed's mean is a noisy one.
        for seed in _OTHER_SEEDS:
            others = [replace(s, seed=None if s.seed is None else seed) for s in stages]
            run_stages(context.state, others, device)
            texts[f"ours, seed {seed}"] = _texts(others, context)

        questions = sorted(splits["test"], key=lambda question: question["id"])
        weights = context.cache.artefact(cell.model.trained["umae"]) / WEIGHTS
        for side in ("cached_encoder", "baseline"):
            started = time.perf_counter()
            options = (MAX_TOKENS, plan.precision, device, side == "cached_encoder")
            texts[side] = sweep(weights, questions, SETTINGS, *options)
            seconds[side] = time.perf_counter() - started
    return {
        "ratio": round(seconds["baseline"] / seconds["ours"], 2),
        "ratio_to_cached_encoder": round(seconds["cached_encoder"] / seconds["ours"], 2),
        "seconds": {side: round(value, 1) for side, value in seconds.items()},
        "precision": plan.precision,
        "questions": len(questions),
        "mean_words": {side: _mean_words(sets) for side, sets in texts.items()},
        "rouge_l": {side: _rouge(sets, questions) for side, sets in texts.items()},
    }


def _texts(stages: list[Stage], context: PlanContext) -> list[list[str]]:
    tables = (context.cache.artefact(stage).table("predictions").sort_by("id") for stage in stages)
    return [table["explanation"].to_pylist() for table in tables]


def _plain(text: str) -> str:
    """Return only the words, since the two sides space their punctuation differently."""
    return " ".join(words(text))


def _mean_words(sets: list[list[str]]) -> float:
    return round(statistics.fmean(len(words(text)) for texts in sets for text in texts), 2)


def _rouge(sets: list[list[str]], questions: list[dict]) -> float:
    from pycocoevalcap.rouge.rouge import Rouge

    scores = (
        Rouge().calc_score([_plain(text)], [*map(_plain, question["explanations"])])
        for texts in sets
        for text, question in zip(texts, questions, strict=True)
    )
    return round(100 * statistics.fmean(scores), 2)
