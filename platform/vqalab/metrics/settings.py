"""Define the `score` block of a study, which the options of `vqalab score` mirror."""

import re
from typing import Any, Literal, get_args

from pydantic import field_validator

from vqalab.errors import InputError
from vqalab.settings import PathOrHubName, Settings

TextMetric = Literal["bleu", "rouge_l", "meteor", "cider", "spice", "bertscore"]
TEXT_METRICS: tuple[TextMetric, ...] = get_args(TextMetric)
JUDGED_BY_CHOICE = ("aokvqa", "vcr")
"""These formats judge a model by its choice. Each has its own evaluator, of the same name."""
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
    """How answers and explanations are scored."""

    evaluator: EvaluatorName | None = None
    """The rule for an answer's credit. It defaults to the dataset's, and for VQA to `vqa-2021`."""
    word_vectors: PathOrHubName | None = None
    """These vectors map an answer that is not one of the choices to the nearest one."""
    metrics: tuple[TextMetric, ...] = TEXT_METRICS
    """The metrics by which explanations are scored."""
    explanations: Subset = "right"
    """Which explanations count: those of answers with any credit, all, or of majority answers."""
    tokenizer: Literal["ptb", "none"] = "ptb"
    bertscore_model: PathOrHubName = "distilbert/distilbert-base-uncased"

    @field_validator("metrics", mode="before")
    @classmethod
    def _normalize_metric_names(cls, value: Any) -> Any:
        """Accept metrics as results and papers name them, such as `bleu4` or `ROUGE-L`."""
        names = value.split(",") if isinstance(value, str) else value
        if not isinstance(names, list | tuple):
            return value
        lowered = (str(name).strip().lower().replace("-", "_") for name in names)
        return [re.sub(r"^bleu_?[1-4]$", "bleu", name) for name in lowered]

    def evaluator_for(self, format: str) -> str:
        """Return the name of the evaluator that scores a dataset of this format."""
        if format not in JUDGED_BY_CHOICE:
            return self.evaluator or EVALUATOR_BY_FORMAT.get(format, "vqa-2021")
        if self.evaluator:
            raise InputError(f"{format} has its own evaluator; {self.evaluator} does not apply")
        return format
