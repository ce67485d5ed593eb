"""Define the stages that score a model's saved predictions, or write them for a leaderboard."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from vqalab.data.parts import Part, Rows
from vqalab.data.word_vectors import VectorSource
from vqalab.errors import InputError, PermanentError
from vqalab.metrics.answers import answer_metrics, label_columns, task_metric, unrounded
from vqalab.metrics.evaluation import (
    Evaluation,
    Predictions,
    add_answer_bertscore,
    add_explanation_scores,
    bertscores,
    evaluate_answers,
    resolve_choices,
)
from vqalab.metrics.predictions.leaderboard import leaderboard_file
from vqalab.metrics.settings import ScoreSettings
from vqalab.metrics.spelling import Spelling
from vqalab.metrics.text.scorers import TextProtocol, missing_components
from vqalab.store.artefact import Artefact
from vqalab.store.keys import added_later
from vqalab.store.pieces import Join, Piece
from vqalab.store.pretrained import Pretrained
from vqalab.store.stage import Batching, Stage
from vqalab.store.work_item import StageRun

_VERSION = 2
# A sweep's sets share their references' embeddings and one start of each Java scorer.
_BATCHING = Batching("predictions", most=32)
_FIELDS = ("answer", "choice", "explanation")


@dataclass(frozen=True)
class Scoring:
    """Builds the stages that score one cell's predictions."""

    format: str
    settings: ScoreSettings
    vectors: VectorSource | None
    pretrained: Callable[[str], Pretrained]
    """The function that pins a model's name to its revision."""
    spelling: Spelling | None
    """It is also None for a model whose answers all come from train, and so need no respelling."""
    explains: bool = False
    writes_sentences: bool = False
    """Whether the model answers in its own words, which VCR scores by BERTScore."""
    has_answers: bool = True
    """False for a file of explanations alone, of which no question is answered rightly."""

    def labels(self, part: Part) -> Rows:
        """Return the columns of `part` that scoring reads."""
        return part.select(*label_columns(self.settings.evaluator_for(self.format)))

    def scores_explanations(self, part: Part) -> bool:
        return self.explains and part.has_explanations and bool(self.settings.metrics)

    def score_stage(self, predictions: Stage, part: Part) -> Stage:
        """Return the stage that scores one model's predictions for `part`."""
        arguments = self._arguments(predictions, part)
        scores_sentences = self.writes_sentences and arguments["evaluator"] == "vcr"
        if scores_sentences and "bertscore" in self.settings.metrics:
            arguments["answer_model"] = self.pretrained(self.settings.bertscore_model)
        # Version 2 gave a choice accuracy over only those questions that have a right choice.
        version = _VERSION + 1 if part.has_unresolved_choices else _VERSION
        stage = Stage("score", score_predictions, arguments, version, batching=_BATCHING)
        return _with_bertscore_apart(stage, [predictions])

    def same_subset_stage(self, predictions: list[Stage], part: Part) -> Stage:
        """Return the stage that scores explanations on the questions that all models get right."""
        arguments = self._arguments(predictions, part)
        stage = Stage("same-subset", score_same_subset, arguments)
        return _with_bertscore_apart(stage, predictions)

    def _arguments(self, predictions: Stage | list[Stage], part: Part) -> dict[str, Any]:
        arguments = {
            "predictions": predictions,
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
        """Return the stage that writes the predictions as the dataset's leaderboard takes them."""
        arguments = {
            "predictions": predictions,
            "rows": part.select("id", "choices"),
            "format": self.format,
            "vectors": self.vectors,
        }
        return Stage("leaderboard", write_for_leaderboard, arguments)


def _with_bertscore_apart(stage: Stage, predictions: Sequence[Stage]) -> Stage:
    """Make each model's BERTScore a piece of the stage, so that no GPU is held while Java runs."""
    arguments = stage.arguments
    references, model = {}, arguments.get("answer_model")
    if model:
        references["answer"] = arguments["labels"], "answers"
    if (explanations := arguments.get("explanations")) and explanations["protocol"].bertscore_model:
        references["explanation"] = explanations["references"], "explanations"
        model = explanations["protocol"].bertscore_model

    def split(whole: Stage) -> Stage:
        common = {"labels": arguments["labels"], "references": references, "model": model}
        pieces = [
            Piece.of(
                whole,
                share=saved,
                label="BERTScore",
                function=_save_bertscores,
                arguments={"predictions": saved, **common},
                batching=_BATCHING,
            )
            for saved in predictions
        ]
        return Join.of(whole, pieces)

    return replace(stage, kind="network", split=split) if model else stage


def _save_bertscores(
    runs: Sequence[StageRun],
    predictions: Sequence[Artefact],
    labels: Rows,
    references: Mapping[str, tuple[Rows, str]],
    model: Pretrained,
) -> list[PermanentError | None]:
    """Save an array for each predicted field in `references`, which has its rows and column."""
    questions = labels.read()
    results: list[PermanentError | None] = []
    loaded: list[tuple[StageRun, Predictions]] = []
    for run, saved in zip(runs, predictions, strict=True):
        try:
            loaded.append((run, _load_predictions(saved, questions, "explanation" in references)))
            results.append(None)
        except PermanentError as error:
            results.append(error)
    for name, (rows, column) in references.items():
        texts = rows.read()[column].to_pylist()
        by_model = bertscores([pair[1] for pair in loaded], name, texts, model, runs[0].device)
        for (run, _), values in zip(loaded, by_model, strict=True):
            run.output.save_array(name, values)
    return results


def unrounded_metrics(score: Artefact) -> dict[str, float]:
    """Return a score stage's metrics for further sums or choices. Its facts have them rounded."""
    facts, scores = score.facts, score.table("scores")
    metrics = answer_metrics(scores, unrounded)
    if "answer_bertscore" in facts["metrics"]:
        metrics["answer_bertscore"] = float(scores["answer_bertscore"].to_numpy().mean())
    headline = facts["explanations"].get(facts["protocol"].get("explanations"), {})
    return facts["metrics"] | metrics | headline.get("unrounded", {})


def require_components(settings: ScoreSettings) -> None:
    """Refuse metrics whose Java or model is missing, so that it shows before training."""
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
    """Score a batch of score stages, which differ only in their `predictions`.

    Each saves its table of `scores` and returns its facts, or else the error that concerns it
    alone. `explanations` holds the `references`, `protocol` and `subset` for scoring explanations,
    and `answer_model` is the BERTScore model for answers that are sentences.
    """
    questions, device = labels.read(), runs[0].device
    results: list[Evaluation | PermanentError] = []
    by_task = defaultdict(list)
    explains = bool(explanations)
    for run, saved in zip(runs, predictions, strict=True):
        try:
            piece = next(iter(run.pieces), None)
            result = _evaluate(saved, piece, questions, evaluator, vectors, explains, spelling)
            # Whose explanation counts must not depend on which other models are in the batch.
            by_task[task_metric([result.questions], evaluator)].append(result)
            results.append(result)
        except PermanentError as error:
            results.append(error)
    for evaluations in by_task.values():
        if answer_model:
            add_answer_bertscore(evaluations, questions, answer_model, device)
        if explanations:
            _score_explanations(evaluations, explanations, device, common=False)
    for run, outcome in zip(runs, results, strict=True):
        if isinstance(outcome, Evaluation):
            run.output.save_table("scores", outcome.questions)
    return [r.as_json() if isinstance(r, Evaluation) else r for r in results]


def score_same_subset(
    run: StageRun,
    predictions: Sequence[Artefact],
    labels: Rows,
    evaluator: str,
    vectors: VectorSource | None,
    explanations: dict[str, Any],
    spelling: Spelling | None = None,
) -> dict[str, Any]:
    """Return each model's explanation scores on the questions that all of them answer rightly."""
    questions = labels.read()
    evaluations = [
        _evaluate(saved, piece, questions, evaluator, vectors, True, spelling)
        for saved, piece in zip_longest(predictions, run.pieces)
    ]
    _score_explanations(evaluations, explanations, run.device, common=True)
    return {"scores": [e.as_json()["explanations"]["common"] for e in evaluations]}


def write_for_leaderboard(
    run: StageRun, predictions: Artefact, rows: Rows, format: str, vectors: VectorSource | None
) -> dict[str, Any]:
    """Write the file for a leaderboard, and return its name as the fact `file`."""
    questions = rows.read()
    predicted = _load_predictions(predictions, questions)
    chosen, _ = resolve_choices(predicted, questions["choices"], vectors)
    name, text = leaderboard_file(format, questions, predicted.answer or [], chosen)
    (run.output / name).write_text(text, encoding="utf-8")
    return {"file": name}


def _evaluate(
    predictions: Artefact,
    bertscore_piece: Artefact | None,
    questions: pa.Table,
    evaluator: str,
    vectors: VectorSource | None,
    explains: bool,
    spelling: Spelling | None,
) -> Evaluation:
    predicted = _load_predictions(predictions, questions, explains)
    if bertscore_piece:
        names = (file.removesuffix(".npy") for file in bertscore_piece.manifest["files"])
        predicted = replace(predicted, bertscores={n: bertscore_piece.array(n) for n in names})
    evaluation = evaluate_answers(questions, predicted, evaluator, vectors, spelling)
    evaluation.protocol |= predictions.facts.get("protocol", {})
    return evaluation


def _score_explanations(
    evaluations: Sequence[Evaluation], explanations: dict[str, Any], device: str, *, common: bool
) -> None:
    references = explanations["references"].read()["explanations"].to_pylist()
    protocol, subset = explanations["protocol"], explanations["subset"]
    add_explanation_scores(evaluations, references, protocol, subset, device, common=common)


def _load_predictions(
    predictions: Artefact, questions: pa.Table, explains: bool = False
) -> Predictions:
    present = [name for name in _FIELDS if name in predictions.columns("predictions")]
    table = predictions.table("predictions", ["id", *present]).sort_by("id")
    if "answer" not in present or not table["id"].equals(questions["id"]):
        raise PermanentError(
            "the predictions must have an answer for each question's id, exactly once"
        )
    if explains and "explanation" not in present:
        raise PermanentError("the family explains, but its predictions have no 'explanation'")
    facts = predictions.facts  # An imported file may hold only choices or explanations.
    fields = {name: table[name].to_pylist() for name in facts.get("imported_fields", present)}
    return Predictions(**fields, answers_by_choice=facts.get("answers_by_choice", False))
