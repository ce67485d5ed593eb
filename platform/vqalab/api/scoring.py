"""Reading datasets and scoring prediction files, from the command line and from Python."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from vqalab.data.settings import Location
from vqalab.data.slices import slices_of
from vqalab.data.source import Source
from vqalab.data.tables.options import TableOptions
from vqalab.data.word_vectors import resolve_vectors
from vqalab.errors import InputError, named
from vqalab.metrics.evaluation import (
    Evaluation,
    Predictions,
    add_answer_bertscore,
    add_explanation_scores,
)
from vqalab.metrics.predictions import own_references
from vqalab.metrics.predictions.file import Layout, PredictionFile
from vqalab.metrics.predictions.references import References, matched
from vqalab.metrics.predictions.scorer import AnswerScorer
from vqalab.metrics.predictions.texts import TEXT_KINDS
from vqalab.metrics.settings import ScoreSettings
from vqalab.metrics.text.scorers import TextProtocol, missing_components
from vqalab.report.scores import Scores
from vqalab.settings import absolute, require_path
from vqalab.store.files import File
from vqalab.store.pretrained import Pretrained
from vqalab.study.validation import Checker

MISSING_RULES = ("error", "wrong", "skip")
_Path = str | Path | Mapping[str, str | Path]


def find_source(format: str, path: _Path, **options: Any) -> Source:
    """`options` are those of a study's `data` block that say what to read."""
    given = {name: value for name, value in options.items() if value}
    location = Checker({}, "data").validate(Location, {"format": format, "path": path} | given)
    if location.path is None:
        raise InputError(f"format {location.format} has no files; a study generates it")
    return Source.find(location)


def read(format: str, path: _Path, split: str | None = None, **options: Any) -> pa.Table:
    """A dataset's questions as an Arrow table, the same for every format.

    `options` are `columns`, `where`, `slices`, `splits` and `config`, as in a study's `data` block.
    """
    return find_source(format, path, **options).read(split)


def score(
    predictions: str | Path | Sequence[str | Path],
    format: str | None = None,
    path: _Path | None = None,
    split: str | None = None,
    *,
    text: str | None = None,
    column: str | None = None,
    id_column: str | None = None,
    columns: Mapping[str, str | None] | None = None,
    where: Mapping[str, Any] | None = None,
    slices: Sequence[str] = (),
    config: str | None = None,
    missing: str = "error",
    ignore_extra: bool = False,
    answer_bertscore: bool = False,
    **settings: Any,
) -> Scores:
    """Score one prediction file or several against a split of the dataset at `path`.

    Without `format` and `path`, the files hold their own references. `column`, `id_column` and
    `text` say where a file's predictions are and what they are, where that is not plain. `columns`,
    `where`, `slices` and `config` are as in a study's `data` block, and `settings` are the keys of
    its `score` block. `missing` is what becomes of questions without a prediction: an `error`,
    `wrong`, or `skip`ped in every file. Bad input raises `InputError`.
    """
    for name, value, valid in (
        ("text", text, (None, *TEXT_KINDS)),
        ("missing", missing, MISSING_RULES),
    ):
        if value not in valid:
            raise InputError(f"{name}: '{value}' is not one of {', '.join(filter(None, valid))}")
    given = {name: value for name, value in settings.items() if value is not None}
    chosen = Checker({}, "score").validate(ScoreSettings, given)
    paths, layout = _paths(predictions), Layout(column, text, id_column)
    options = {"columns": columns, "where": where, "slices": slices, "config": config}
    if format and path:
        references = References.of(find_source(format, path, **options), split)
        files = [references.predictions_in(file, layout) for file in paths]
    elif format or path:
        raise InputError(
            "give both --format and --path, or neither if the file holds its references"
        )
    else:
        references, files = _with_own_references(paths, layout, split, options)
        if not chosen.evaluator and (named_one := own_references.evaluator_named_by(paths)):
            chosen = chosen.model_copy(update={"evaluator": named_one})
            references.reading.notes.append(
                "The file's name chose the evaluator; --evaluator names another."
            )
    format, reading = references.format, references.reading
    labels, gaps = matched(references.labels, files, reading.left_out, missing, ignore_extra)

    vectors = resolve_vectors(chosen.word_vectors) if chosen.word_vectors else None
    scorer = AnswerScorer(labels, format, chosen.evaluator_for(format), vectors, references.is_csv)
    aligned = [file.aligned(labels, format) for file in files]
    evaluations = list(map(scorer.evaluate, files, aligned))
    for file, evaluation, counts in zip(files, evaluations, gaps, strict=True):
        evaluation.counts |= counts
        fates = {"missing": "skipped" if missing == "skip" else "scored 0", "extra": "left out"}
        evaluation.protocol |= file.protocol | {gap: fates[gap] for gap in counts if counts[gap]}
    pairs = list(zip(evaluations, aligned, strict=True))
    _score_sentence_answers(pairs, labels, chosen, always=answer_bertscore)
    _score_explanations(pairs, labels, chosen)
    for file, evaluation in zip(files, evaluations, strict=True):
        if not evaluation.metrics and not evaluation.subsets:
            reasons = "".join(f"\n{name}: {why}" for name, why in evaluation.absent.items())
            raise InputError(f"{file.name}: nothing in it can be scored on this dataset{reasons}")
    read_columns = {name for file in files for name in file.protocol["columns"].split(", ")}
    if ignored := [name for name in reading.ignored_columns if name not in read_columns]:
        reading.notes.append(f"Ignored columns of the dataset: {named(ignored)}.")
    by_slice = slices_of(labels, reading.options.slices)
    return Scores(references.title, _short_names(paths), evaluations, by_slice, reading.notes)


def _paths(predictions: Any) -> list[Path]:
    listed = (
        list(predictions) if isinstance(predictions, list | tuple | Iterator) else [predictions]
    )
    for file in listed:
        require_path(file, "a set of predictions")
    if not listed:
        raise InputError("no prediction file was given")
    return list(map(absolute, listed))


def _with_own_references(
    paths: Sequence[Path], layout: Layout, split: str | None, options: dict[str, Any]
) -> tuple[References, list[PredictionFile]]:
    """The first file's references, which the others must share."""
    found, files = [], []
    given = (options["columns"] or {}) | ({"id": layout.id_column} if layout.id_column else {})
    given = Checker({}, "data").validate(TableOptions, {"columns": given}).columns
    for path in paths:
        column, columns = own_references.tell_apart(File(str(path)), layout.column, given)
        source = find_source("table", path, **options | {"columns": columns})
        found.append(references := References.of(source, split))
        if split:  # the file's other rows are no extra ids
            whole = source.read(None, source.reading(for_scoring=True))
            references.reading.left_out.update(whole["id"].to_pylist())
        own_references.require_real_references(path, references.labels)
        own_references.require_same_references(path, references.labels, paths[0], found[0].labels)
        id_column = references.reading.columns.get("id")
        own = Layout(column, layout.text, id_column, is_numbered=id_column is None)
        files.append(references.predictions_in(path, own))
    first = found[0]
    if reference := first.reading.columns.get("answer"):
        first.reading.notes.append(f"The references are in '{reference}'.")
    first.reading.notes += filter(None, [own_references.rotation_note(first.labels)])
    return replace(first, title=first.title.replace("table", "its own references", 1)), files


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
