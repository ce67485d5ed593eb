"""The stages that score a model's saved predictions, or write them for a leaderboard."""

from dataclasses import dataclass
from typing import Any

from vqalab.data.parts import Part, Rows
from vqalab.data.word_vectors import VectorSource
from vqalab.errors import DeadEndError, InputError
from vqalab.metrics.answers import LABEL_COLUMNS
from vqalab.metrics.evaluation import (
    COLUMNS,
    Predictions,
    add_explanation_scores,
    chosen_by,
    evaluate_answers,
)
from vqalab.metrics.predictions.leaderboard import leaderboard_file
from vqalab.metrics.settings import ScoreSettings
from vqalab.metrics.text.scorers import TextProtocol, missing_components
from vqalab.store.artefact import Artefact
from vqalab.store.job import Run
from vqalab.store.stage import Kind, Stage


@dataclass(frozen=True)
class Scoring:
    """How one cell's predictions are scored."""

    format: str
    settings: ScoreSettings
    vectors: VectorSource | None
    explains: bool

    def score_stage(self, predictions: Stage, part: Part) -> Stage:
        arguments = {
            "predictions": predictions,
            "labels": part.select(*LABEL_COLUMNS),
            "evaluator": self.settings.evaluator_for(self.format),
            "vectors": self.vectors,
        }
        if not (self.explains and part.has_explanations and self.settings.metrics):
            return Stage("score", score_predictions, arguments)
        protocol = TextProtocol.of(self.settings)
        arguments["explanations"] = {
            "references": part.select("explanations"),
            "protocol": protocol,
            "subset": self.settings.explanations,
        }
        kind: Kind = "network" if protocol.bertscore_model else "light"
        return Stage("score", score_predictions, arguments, kind=kind)

    def leaderboard_stage(self, predictions: Stage, part: Part) -> Stage:
        arguments = {
            "predictions": predictions,
            "rows": part.select("id", "choices"),
            "format": self.format,
            "vectors": self.vectors,
        }
        return Stage("leaderboard", write_for_leaderboard, arguments)


def require_components(settings: ScoreSettings) -> None:
    """So that a missing one shows before training, not after."""
    if missing := missing_components(settings):
        reasons = [f"score: {metric}: {reason}" for metric, reason in missing.items()]
        raise InputError("\n".join([*reasons, "or leave these out of score.metrics"]))


def score_predictions(
    run: Run,
    predictions: Artefact,
    labels: Rows,
    evaluator: str,
    vectors: VectorSource | None,
    explanations: dict[str, Any] | None = None,
) -> dict[str, Any]:
    questions = labels.read()
    predicted = _saved(predictions, questions)
    evaluation = evaluate_answers(questions, predicted, evaluator, vectors)
    if explanations:
        if predicted.explanation is None:
            raise DeadEndError("the family explains, but its predictions have no 'explanation'")
        references = explanations["references"].read()["explanations"].to_pylist()
        protocol = explanations["protocol"]
        subset, texts = explanations["subset"], [predicted.explanation]
        add_explanation_scores([evaluation], texts, references, protocol, subset, run.device)
    run.output.save_table("scores", evaluation.questions)
    return evaluation.as_json()


def write_for_leaderboard(
    run: Run, predictions: Artefact, rows: Rows, format: str, vectors: VectorSource | None
) -> dict[str, Any]:
    questions = rows.read()
    predicted = _saved(predictions, questions)
    chosen, _ = chosen_by(predicted, questions["choices"], vectors)
    name, text = leaderboard_file(format, questions, predicted.answer or [], chosen)
    (run.output / name).write_text(text, encoding="utf-8")
    return {"file": name}


def _saved(predictions: Artefact, questions: Any) -> Predictions:
    present = [name for name in COLUMNS if name in predictions.columns("predictions")]
    table = predictions.table("predictions", ["id", *present]).sort_by("id")
    if "answer" not in present or not table["id"].equals(questions["id"]):
        raise DeadEndError(
            "the predictions must have an answer for each question's id, exactly once"
        )
    return Predictions(**{name: table[name].to_pylist() for name in present})
