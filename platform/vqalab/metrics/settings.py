"""The `score` block of a study, which the options of `vqalab score` mirror."""

import re
from typing import Any, Literal, get_args

from pydantic import field_validator

from vqalab.errors import InputError
from vqalab.settings import PathOrHubName, Settings

TextMetric = Literal["bleu", "rouge_l", "meteor", "cider", "spice", "bertscore"]
TEXT_METRICS: tuple[TextMetric, ...] = get_args(TextMetric)
JUDGED_BY_CHOICE = ("aokvqa", "vcr")
"""The formats that have their own evaluator, by the same name."""
VQA_EVALUATORS = ("vqa-2021", "vqa-2017")
EVALUATOR_BY_FORMAT = {
    "gqa": "exact",
    "e-snli-ve": "exact",
    "textvqa": "textvqa",
    "vizwiz": "vizwiz",
}
EvaluatorName = Literal[
    "vqa-2021", "vqa-2017", "exact", "any", "textvqa", "vizwiz", "relaxed", "anls"
]
Subset = Literal["right", "all", "majority"]


class ScoreSettings(Settings):
    evaluator: EvaluatorName | None = None
    """By default the dataset's own; for VQA's, the current one."""
    word_vectors: PathOrHubName | None = None
    """Maps an answer that is not one of the choices to the nearest."""
    metrics: tuple[TextMetric, ...] = TEXT_METRICS
    """Of explanations."""
    explanations: Subset = "right"
    """Whose explanations count: any credit, every question, or the majority's answer."""
    tokenizer: Literal["ptb", "none"] = "ptb"
    bertscore_model: PathOrHubName = "distilbert/distilbert-base-uncased"

    @field_validator("metrics", mode="before")
    @classmethod
    def _as_results_name_them(cls, value: Any) -> Any:
        names = value.split(",") if isinstance(value, str) else value
        if not isinstance(names, list | tuple):
            return value
        spelled = (str(name).strip().lower().replace("-", "_") for name in names)
        return [re.sub(r"^bleu_?[1-4]$", "bleu", name) for name in spelled]

    def evaluator_for(self, format: str) -> str:
        if format not in JUDGED_BY_CHOICE:
            return self.evaluator or EVALUATOR_BY_FORMAT.get(format, "vqa-2021")
        if self.evaluator:
            raise InputError(f"{format} has its own evaluator; {self.evaluator} does not apply")
        return format
