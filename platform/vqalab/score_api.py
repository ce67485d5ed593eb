"""Scoring prediction files, from the command line and from Python."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.schema import is_labelled, with_clean_answers
from vqalab.data.source import Source
from vqalab.data.text import clean_answer
from vqalab.data.word_vectors import VectorSource, resolve_vectors
from vqalab.errors import InputError, named
from vqalab.metrics.evaluation import (
    Evaluation,
    Predictions,
    add_answer_bertscore,
    add_explanation_scores,
    evaluate_answers,
)
from vqalab.metrics.predictions.file import PredictionFile
from vqalab.metrics.predictions.texts import TEXT_KINDS
from vqalab.metrics.settings import ScoreSettings
from vqalab.metrics.text.scorers import TextProtocol, missing_components
from vqalab.report.scores import Scores
from vqalab.settings import absolute, require_path
from vqalab.store.files import File
from vqalab.store.pretrained import Pretrained
from vqalab.study.validation import Checker

MISSING_RULES = ("error", "wrong", "skip")


def read(format: str, path: str | Path, split: str | None = None) -> pa.Table:
    """A dataset's questions as an Arrow table, the same for every format."""
    return Source.find(format, path).read(split)


def score(
    predictions: str | Path | Sequence[str | Path],
    format: str,
    path: str | Path,
    split: str | None = None,
    *,
    text: str | None = None,
    column: str | None = None,
    missing: str = "error",
    ignore_extra: bool = False,
    answer_bertscore: bool = False,
    **settings: Any,
) -> Scores:
    """Score one prediction file or several against a split of the dataset at `path`.

    `column` and `text` say where a file's predictions are and what they are, where that is not
    plain. `missing` is what becomes of questions without a prediction: an `error`, `wrong`, or
    `skip`ped in every file. `settings` are the keys of a study's `score` block. Bad input raises
    `InputError`.
    """
    for name, value, valid in (
        ("text", text, (None, *TEXT_KINDS)),
        ("missing", missing, MISSING_RULES),
    ):
        if value not in valid:
            raise InputError(f"{name}: '{value}' is not one of {', '.join(filter(None, valid))}")
    given = {name: value for name, value in settings.items() if value is not None}
    chosen = Checker({}, "score").validate(ScoreSettings, given)
    source = Source.find(format, path)
    format, evaluator = source.format, chosen.evaluator_for(source.format)
    labels = _labelled(source, split and split.lower())
    listed = predictions if isinstance(predictions, list | tuple | Iterator) else [predictions]
    paths = []
    for file in listed:
        require_path(file, "a set of predictions")
        paths.append(absolute(file))  # type: ignore[arg-type]
    if not paths:
        raise InputError("no prediction file was given")
    files = [PredictionFile.read(File(str(file)), labels, format, text, column) for file in paths]
    labels, gaps = _matched(labels, files, missing, ignore_extra)

    vectors = resolve_vectors(chosen.word_vectors) if chosen.word_vectors else None
    aligned = [file.aligned(labels, format) for file in files]
    evaluations = [
        _evaluated(file.name, labels, own, format, evaluator, vectors)
        for file, own in zip(files, aligned, strict=True)
    ]
    for file, evaluation, own, counts in zip(files, evaluations, aligned, gaps, strict=True):
        evaluation.counts |= counts
        fates = {"missing": "skipped" if missing == "skip" else "scored 0", "extra": "left out"}
        evaluation.protocol |= file.protocol | {gap: fates[gap] for gap in counts if counts[gap]}
        for name in ("answer", "explanation"):
            if (texts := getattr(own, name)) is not None:
                evaluation.questions = evaluation.questions.append_column(
                    name, pa.array(texts, pa.string())
                )
    pairs = list(zip(evaluations, aligned, strict=True))
    _score_sentence_answers(pairs, labels, chosen, always=answer_bertscore)
    _score_explanations(pairs, labels, chosen)
    for file, evaluation in zip(files, evaluations, strict=True):
        if not evaluation.metrics and not evaluation.subsets:
            reasons = "".join(f"\n{name}: {why}" for name, why in evaluation.absent.items())
            raise InputError(f"{file.name}: nothing in it can be scored on this dataset{reasons}")
    return Scores(f"{format} {split or ''}".strip(), _short_names(paths), evaluations)


def _evaluated(
    name: str,
    labels: pa.Table,
    own: Predictions,
    format: str,
    evaluator: str,
    vectors: VectorSource | None,
) -> Evaluation:
    if format == "table" and own.answer:
        # References are cleaned as in a study; an answer spelled just as one of them goes along.
        pairs = zip(own.answer, labels["answers"].to_pylist(), strict=True)
        answers = [clean_answer(a) if a and a in typed else a for a, typed in pairs]
        labels, own = with_clean_answers(labels), replace(own, answer=answers)
    evaluation = evaluate_answers(labels, own, evaluator, vectors)
    if 2 * (outside := evaluation.counts.get("outside_choices", 0)) > labels.num_rows:
        raise InputError(
            f"{name}: {outside:,} of its choices are not among the questions' own; give the "
            "choices' texts, or map them with --word-vectors"
        )
    return evaluation


def _labelled(source: Source, split: str | None) -> pa.Table:
    if split is None and source.format != "table":
        raise InputError(f"say with --split which to score: {', '.join(source.files)}")
    labels = source.read(split)
    if not pc.all(is_labelled(labels)).as_py():
        raise InputError(
            f"split 'test' of {source.path} has no answers; only a leaderboard scores it"
        )
    return labels


def _matched(
    labels: pa.Table, files: Sequence[PredictionFile], missing: str, ignore_extra: bool
) -> tuple[pa.Table, list[dict[str, int]]]:
    """The questions to score, and how many ids each file lacks or has besides."""
    known = set(labels["id"].to_pylist())
    problems, counts, skipped = [], [], set[str]()
    for file in files:
        lacking, extra = file.missing(labels), [id for id in file.entries if id not in known]
        if len(extra) == len(file.entries):
            raise InputError(
                f"{file.name}: none of its ids is in this split. It has {named(extra)}; "
                f"the split has {named(labels['id'].to_pylist())}"
            )
        if lacking and missing == "error":
            problems.append(
                f"{file.name}: {len(lacking):,} of {len(known):,} questions are missing: "
                f"{named(lacking)}. If the file is meant to answer only a part, such as a study's "
                "test set, use --missing skip. --missing wrong scores them 0."
            )
        if extra and not ignore_extra:
            problems.append(
                f"{file.name}: {len(extra):,} extra ids are not in this split: {named(extra)}. "
                "Use --ignore-extra to leave them out."
            )
        counts.append({"missing": len(lacking), "extra": len(extra)})
        skipped.update(lacking if missing == "skip" else ())
    InputError.raise_for(problems)
    if len(skipped) == len(known):
        raise InputError("no question has a prediction in every file")
    return labels.filter(pc.invert(pc.is_in(labels["id"], pa.array(skipped, pa.string())))), counts


def _score_sentence_answers(
    pairs: Sequence[tuple[Evaluation, Predictions]],
    labels: pa.Table,
    settings: ScoreSettings,
    *,
    always: bool,
) -> None:
    """Unasked, only for VCR answers in the model's own words."""
    wanted = [
        (evaluation, own.answer)
        for evaluation, own in pairs
        if own.answer and (always or _is_free_vcr_text(evaluation, own))
    ]
    if wanted:
        model = Pretrained.resolve(settings.bertscore_model)
        add_answer_bertscore([e for e, _ in wanted], [texts for _, texts in wanted], labels, model)


def _is_free_vcr_text(evaluation: Evaluation, own: Predictions) -> bool:
    is_a_choice = own.choice is None and evaluation.protocol.get("choice_mapping") == "given"
    return evaluation.protocol["evaluator"] == "vcr" and not is_a_choice


def _score_explanations(
    pairs: Sequence[tuple[Evaluation, Predictions]], labels: pa.Table, settings: ScoreSettings
) -> None:
    wanted = [(evaluation, own.explanation) for evaluation, own in pairs if own.explanation]
    references = labels["explanations"].to_pylist() if wanted else []
    absent = missing_components(settings) if any(references) else {}
    asked = settings.model_fields_set
    if "metrics" in asked or ("bertscore_model" in asked and "bertscore" in absent):
        InputError.raise_for([f"{metric}: {reason}" for metric, reason in absent.items()])
    if not any(references):
        absent = {"explanation scores": "this split has no reference explanations"}
    elif (protocol := TextProtocol.of(settings, without=absent)).metrics:
        evaluations, texts = [e for e, _ in wanted], [own for _, own in wanted]
        add_explanation_scores(evaluations, texts, references, protocol, settings.explanations)
    for evaluation, _ in wanted:
        evaluation.absent = absent | evaluation.absent


def _short_names(paths: Sequence[Path]) -> list[str]:
    """The shortest endings that tell the files apart."""
    for depth in range(1, max(len(path.parts) for path in paths)):
        names = [str(Path(*path.parts[-depth:])) for path in paths]
        if len(set(names)) == len(set(paths)):
            return names
    return [str(path) for path in paths]
