"""The `score` block of a study, which the options of `vqalab score` mirror."""

from typing import Literal, get_args

from vqalab.errors import InputError
from vqalab.settings import PathOrHubName, Settings

TextMetric = Literal["bleu", "rouge_l", "meteor", "cider", "spice", "bertscore"]
TEXT_METRICS: tuple[TextMetric, ...] = get_args(TextMetric)
Subset = Literal["right", "all", "majority"]


class ScoreSettings(Settings):
    evaluator: Literal["vqa-2021", "vqa-2017"] | None = None
    """By default the dataset's own; for VQA's, the current one."""
    word_vectors: PathOrHubName | None = None
    """Maps an answer that is not one of the choices to the nearest."""
    metrics: tuple[TextMetric, ...] = TEXT_METRICS
    """Of explanations."""
    explanations: Subset = "right"
    """Whose explanations count: any credit, every question, or the majority's answer."""
    tokenizer: Literal["ptb", "none"] = "ptb"
    bertscore_model: PathOrHubName = "distilbert/distilbert-base-uncased"

    def evaluator_for(self, format: str) -> str:
        if format not in ("aokvqa", "vcr"):
            return self.evaluator or "vqa-2021"
        if self.evaluator:
            raise InputError(f"{format} has its own evaluator; {self.evaluator} does not apply")
        return format
