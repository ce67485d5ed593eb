"""Score prediction files that have been read and matched to their references."""

from collections.abc import Sequence

import pyarrow as pa

from vqalab.data.schema import WRITTEN_ANSWERS, with_clean_answers
from vqalab.data.word_vectors import VectorSource, resolve_vectors
from vqalab.errors import InputError, named
from vqalab.metrics.answers import Texts
from vqalab.metrics.choices import find_outside
from vqalab.metrics.evaluation import (
    Evaluation,
    Predictions,
    add_answer_bertscore,
    add_explanation_scores,
    evaluate_answers,
)
from vqalab.metrics.hints import low_score_hints
from vqalab.metrics.predictions.file import PredictionFile
from vqalab.metrics.predictions.references import References
from vqalab.metrics.settings import ScoreSettings
from vqalab.metrics.spelling import respell, spelling_for
from vqalab.metrics.text.scorers import TextProtocol, missing_components
from vqalab.store.pretrained import Pretrained


def score_files(
    files: Sequence[PredictionFile],
    references: References,
    settings: ScoreSettings,
    *,
    answer_bertscore: bool,
) -> list[Evaluation]:
    """Return each file's scores, and note which of the dataset's columns went unused."""
    labels, reading = references.labels, references.reading
    vectors = resolve_vectors(settings.word_vectors) if settings.word_vectors else None
    evaluator = settings.evaluator_for(references.format)
    aligned = [file.align(labels, references.format) for file in files]
    evaluations = [
        _score_answers(file, predictions, references, evaluator, vectors)
        for file, predictions in zip(files, aligned, strict=True)
    ]
    answering = [e for e in evaluations if e.predictions.answer]
    if wanted := answering if answer_bertscore else list(filter(_is_free_vcr_text, answering)):
        add_answer_bertscore(wanted, labels, Pretrained.resolve(settings.bertscore_model))
    _score_explanations([e for e in evaluations if e.predictions.explanation], labels, settings)

    for file, evaluation in zip(files, evaluations, strict=True):
        if not evaluation.metrics and not evaluation.subsets:
            reasons = "".join(f"\n{name}: {why}" for name, why in evaluation.absent.items())
            raise InputError(f"{file.name}: nothing in it can be scored on this dataset{reasons}")
    used = {name for file in files for name in file.protocol["columns"].split(", ")}
    if ignored := [name for name in reading.ignored_columns if name not in used]:
        reading.notes.append(f"Ignored columns of the dataset: {named(ignored)}.")
    return evaluations


def _score_answers(
    file: PredictionFile,
    predictions: Predictions,
    references: References,
    evaluator: str,
    vectors: VectorSource | None,
) -> Evaluation:
    """Score one file's answers and choices, with hints on how they were read."""
    labels, answers = references.labels, predictions.answer
    spelling = spelling_for(references.format, evaluator, is_csv=references.is_csv or file.is_csv)
    if spelling == "clean":  # A study cleans a table's references in the same way.
        labels = with_clean_answers(labels)
        labels = labels.select([name for name in labels.column_names if name != WRITTEN_ANSWERS])
    evaluation = evaluate_answers(labels, predictions, evaluator, vectors, spelling)
    if outside := evaluation.counts.get("outside_choices", 0):  # A blank one is merely wrong.
        chosen, choices = evaluation.questions["choice"].to_pylist(), labels["choices"].to_pylist()
        outside = sum(map(bool, find_outside(chosen, choices).values()))
    if 2 * outside > labels.num_rows:
        raise InputError(
            f"{file.name}: {outside:,} of its choices are not among the questions' own; give "
            "the choices' letters or texts, or map them with --word-vectors"
        )
    evaluation.counts |= file.counts
    evaluation.protocol |= file.protocol

    def accuracy_of(texts: Texts) -> float:
        rescored = evaluate_answers(labels, Predictions(texts), evaluator, None, spelling)
        return rescored.metrics.get("accuracy", 0)

    accuracy = evaluation.metrics.get("accuracy")
    if answers and accuracy is not None and not predictions.answers_by_choice:
        evaluation.hints += low_score_hints(answers, labels, accuracy, accuracy_of)
    if answers and spelling == "values":
        pairs = zip(answers, respell(answers, labels, spelling), strict=True)
        if count := sum(old != new for old, new in pairs):
            evaluation.hints.append(
                f"{count:,} answers such as 2.0 or TRUE are taken for the reference's spelling "
                "of that value, since a CSV file has no types."
            )
    for name, texts in (("answer", answers), ("explanation", predictions.explanation)):
        if texts is not None:
            evaluation.add_column(name, pa.array(texts, pa.string()))
    return evaluation


def _is_free_vcr_text(evaluation: Evaluation) -> bool:
    """Whether these are VCR answers in the model's own words, and not just the choices' texts."""
    protocol = evaluation.protocol
    is_choice = evaluation.predictions.choice is None and protocol.get("choice_mapping") == "given"
    return protocol["evaluator"] == "vcr" and not is_choice


def _score_explanations(
    evaluations: Sequence[Evaluation], labels: pa.Table, settings: ScoreSettings
) -> None:
    """Add the scores that this machine can compute. Lacking one that was asked for is an error."""
    if not evaluations:
        return
    references = labels["explanations"].to_pylist()
    if any(references):
        absent, asked = missing_components(settings), settings.model_fields_set
        if "metrics" in asked or ("bertscore_model" in asked and "bertscore" in absent):
            InputError.raise_for([f"{metric}: {reason}" for metric, reason in absent.items()])
        if (protocol := TextProtocol.of(settings, without=absent)).metrics:
            add_explanation_scores(evaluations, references, protocol, settings.explanations)
    else:
        absent = {"explanation scores": "this split has no reference explanations"}
    for evaluation in evaluations:
        evaluation.absent = absent | evaluation.absent
