"""The stages that score a model's saved predictions, or write them for a leaderboard."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from vqalab.data.parts import Part, Rows
from vqalab.data.word_vectors import VectorSource
from vqalab.errors import InputError, PermanentError
from vqalab.metrics.answers import answer_metrics, label_columns, task_metric, unrounded
from vqalab.metrics.evaluation import (
    COLUMNS,
    Evaluation,
    Predictions,
    add_answer_bertscore,
    add_explanation_scores,
    chosen_by,
    evaluate_answers,
)
from vqalab.metrics.predictions.leaderboard import leaderboard_file
from vqalab.metrics.settings import ScoreSettings
from vqalab.metrics.spelling import Spelling
from vqalab.metrics.text.scorers import TextProtocol, missing_components
from vqalab.store.artefact import Artefact
from vqalab.store.keys import added_later
from vqalab.store.pretrained import Pretrained
from vqalab.store.stage import Batching, Kind, Stage
from vqalab.store.work_item import StageRun

_VERSION = 2
# A sweep's sets share their references' embeddings and one start of each Java scorer.
_TOGETHER = Batching("predictions", most=32)
_Scored = tuple[Evaluation, Predictions]


@dataclass(frozen=True)
class Scoring:
    """How one cell's predictions are scored."""

    format: str
    settings: ScoreSettings
    vectors: VectorSource | None
    pretrained: Callable[[str], Pretrained]
    spelling: Spelling | None
    """None also for a model whose answers all come from train, and so are spelled as it is."""
    explains: bool = False
    writes_sentences: bool = False

    def labels(self, part: Part) -> Rows:
        return part.select(*label_columns(self.settings.evaluator_for(self.format)))

    def scores_explanations(self, part: Part) -> bool:
        return self.explains and part.has_explanations and bool(self.settings.metrics)

    def score_stage(self, predictions: Stage, part: Part) -> Stage:
        arguments = {"predictions": predictions} | self._arguments(part)
        scores_sentences = self.writes_sentences and arguments["evaluator"] == "vcr"
        if scores_sentences and "bertscore" in self.settings.metrics:
            arguments["answer_model"] = self.pretrained(self.settings.bertscore_model)
        kind = self._kind if scores_sentences or self.scores_explanations(part) else "light"
        # Version 2 gave a choice accuracy over only those questions that have a right choice.
        version = _VERSION + part.has_unresolved_choices
        return Stage("score", score_predictions, arguments, version, kind=kind, batching=_TOGETHER)

    def same_subset_stage(self, predictions: list[Stage], part: Part) -> Stage:
        """Score several models' explanations on the questions that all of them answer rightly."""
        arguments = {"predictions": predictions} | self._arguments(part)
        return Stage("same-subset", score_same_subset, arguments, kind=self._kind)

    @property
    def _kind(self) -> Kind:
        return "network" if "bertscore" in self.settings.metrics else "light"

    def _arguments(self, part: Part) -> dict[str, Any]:
        arguments = {
            "labels": self.labels(part),
            "evaluator": self.settings.evaluator_for(self.format),
            "vectors": self.vectors,
            **added_later("spelling", self.spelling, old_value=None),
        }
        if self.scores_explanations(part):
            arguments["explanations"] = {
                "references": part.select("explanations"),
                "protocol": TextProtocol.of(self.settings, pinned=self.pretrained),
                "subset": self.settings.explanations,
            }
        return arguments

    def leaderboard_stage(self, predictions: Stage, part: Part) -> Stage:
        arguments = {
            "predictions": predictions,
            "rows": part.select("id", "choices"),
            "format": self.format,
            "vectors": self.vectors,
        }
        return Stage("leaderboard", write_for_leaderboard, arguments)


def unrounded_metrics(score: Artefact) -> dict[str, float]:
    """Of a score stage, for any further sum or choice. Its facts have them to two places."""
    facts, scores = score.facts, score.table("scores")
    metrics = answer_metrics(scores, unrounded)
    if "answer_bertscore" in facts["metrics"]:
        metrics["answer_bertscore"] = float(scores["answer_bertscore"].to_numpy().mean())
    headline = facts["explanations"].get(facts["protocol"].get("explanations"), {})
    return facts["metrics"] | metrics | headline.get("unrounded", {})


def require_components(settings: ScoreSettings) -> None:
    """So that a missing one shows before training, not after."""
    if missing := missing_components(settings):
        reasons = [f"score: {metric}: {reason}" for metric, reason in missing.items()]
        raise InputError("\n".join([*reasons, "or leave these out of score.metrics"]))


def score_predictions(
    runs: Sequence[StageRun],
    predictions: Sequence[Artefact],
    labels: Rows,
    evaluator: str,
    vectors: VectorSource | None,
    explanations: dict[str, Any] | None = None,
    answer_model: Pretrained | None = None,
    spelling: Spelling | None = None,
) -> list[dict[str, Any] | PermanentError]:
    questions, device = labels.read(), runs[0].device
    results: list[Evaluation | PermanentError] = []
    by_task: dict[str, list[_Scored]] = defaultdict(list)
    for artefact in predictions:
        try:
            scored = _evaluated(
                artefact, questions, evaluator, vectors, bool(explanations), spelling
            )
        except PermanentError as error:
            results.append(error)
            continue
        results.append(scored[0])
        # Whose explanation counts must not depend on who else is in the call.
        by_task[task_metric([scored[0].questions], evaluator)].append(scored)
    for group in by_task.values():
        if answer_model:
            evaluations, answers = [own for own, _ in group], [p.answer or () for _, p in group]
            add_answer_bertscore(evaluations, answers, questions, answer_model, device)
        if explanations:
            _explain(group, explanations, device, common=False)
    for run, result in zip(runs, results, strict=True):
        if isinstance(result, Evaluation):
            run.output.save_table("scores", result.questions)
    return [own.as_json() if isinstance(own, Evaluation) else own for own in results]


def score_same_subset(
    run: StageRun,
    predictions: Sequence[Artefact],
    labels: Rows,
    evaluator: str,
    vectors: VectorSource | None,
    explanations: dict[str, Any],
    spelling: Spelling | None = None,
) -> dict[str, Any]:
    questions = labels.read()
    group = [_evaluated(own, questions, evaluator, vectors, True, spelling) for own in predictions]
    _explain(group, explanations, run.device, common=True)
    return {"scores": [own.as_json()["explanations"]["common"] for own, _ in group]}


def write_for_leaderboard(
    run: StageRun, predictions: Artefact, rows: Rows, format: str, vectors: VectorSource | None
) -> dict[str, Any]:
    questions = rows.read()
    predicted = _saved(predictions, questions)
    chosen, _ = chosen_by(predicted, questions["choices"], vectors)
    name, text = leaderboard_file(format, questions, predicted.answer or [], chosen)
    (run.output / name).write_text(text, encoding="utf-8")
    return {"file": name}


def _evaluated(
    predictions: Artefact,
    questions: pa.Table,
    evaluator: str,
    vectors: VectorSource | None,
    explains: bool,
    spelling: Spelling | None,
) -> _Scored:
    predicted = _saved(predictions, questions)
    if explains and predicted.explanation is None:
        raise PermanentError("the family explains, but its predictions have no 'explanation'")
    evaluation = evaluate_answers(questions, predicted, evaluator, vectors, spelling)
    evaluation.protocol |= predictions.facts.get("protocol", {})
    return evaluation, predicted


def _explain(
    group: Sequence[_Scored], explanations: dict[str, Any], device: str, *, common: bool
) -> None:
    add_explanation_scores(
        [evaluation for evaluation, _ in group],
        [predicted.explanation or () for _, predicted in group],
        explanations["references"].read()["explanations"].to_pylist(),
        explanations["protocol"],
        explanations["subset"],
        device,
        common=common,
    )


def _saved(predictions: Artefact, questions: pa.Table) -> Predictions:
    present = [name for name in COLUMNS if name in predictions.columns("predictions")]
    table = predictions.table("predictions", ["id", *present]).sort_by("id")
    if "answer" not in present or not table["id"].equals(questions["id"]):
        raise PermanentError(
            "the predictions must have an answer for each question's id, exactly once"
        )
    return Predictions(**{name: table[name].to_pylist() for name in present})
