"""Reading datasets and scoring prediction files, from the command line and from Python."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.schema import WRITTEN_ANSWERS, is_labelled, with_clean_answers
from vqalab.data.settings import Location
from vqalab.data.slices import slices_of
from vqalab.data.source import Source
from vqalab.data.tables.formats import TABLE_FORMATS
from vqalab.data.tables.records import is_delimited
from vqalab.data.tables.rows import Reading
from vqalab.data.word_vectors import VectorSource, resolve_vectors
from vqalab.errors import InputError, named
from vqalab.metrics.evaluation import (
    Evaluation,
    Predictions,
    add_answer_bertscore,
    add_explanation_scores,
    evaluate_answers,
)
from vqalab.metrics.hints import collapse_hints
from vqalab.metrics.predictions import own_references
from vqalab.metrics.predictions.file import Layout, PredictionFile
from vqalab.metrics.predictions.texts import TEXT_KINDS
from vqalab.metrics.settings import VQA_EVALUATORS, ScoreSettings
from vqalab.metrics.spelling import cleaned_like_references, valued_like_references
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
        references = _References.of(find_source(format, path, **options), split)
        files = [references.predictions_in(file, layout) for file in paths]
    elif format or path:
        raise InputError(
            "give both --format and --path, or neither if the file holds its references"
        )
    else:
        references, files = _with_own_references(paths, layout, split, options)
        if not chosen.evaluator and (named_one := own_references.evaluator_named_by(paths[0])):
            chosen = chosen.model_copy(update={"evaluator": named_one})
            references.reading.notes.append(
                "The file's name chose the evaluator; --evaluator names another."
            )
    format, reading = references.format, references.reading
    labels, gaps = _matched(references.labels, files, reading.left_out, missing, ignore_extra)

    vectors = resolve_vectors(chosen.word_vectors) if chosen.word_vectors else None
    scorer = _AnswerScorer(labels, format, chosen.evaluator_for(format), vectors, references.is_csv)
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


@dataclass(frozen=True)
class _References:
    format: str
    title: str
    labels: pa.Table
    reading: Reading
    is_csv: bool

    @classmethod
    def of(cls, source: Source, split: str | None) -> "_References":
        if split is None and (len(source.files) > 1 or source.format not in TABLE_FORMATS):
            raise InputError(f"say with --split which to score: {', '.join(source.files)}")
        labels = source.read(split and split.lower(), reading := source.reading(for_scoring=True))
        if not pc.all(is_labelled(labels)).as_py():
            raise InputError(
                f"split 'test' of {source.path} has no answers; only a leaderboard scores it"
            )
        title = f"{source.format} {split or ''}".strip() + source.options.selection
        files = (file for own in source.files.values() for file in own.values())
        return cls(source.format, title, labels, reading, any(map(is_delimited, files)))

    def predictions_in(self, file: Path, layout: Layout) -> PredictionFile:
        return PredictionFile.read(File(str(file)), self.labels, self.format, layout)


def _with_own_references(
    paths: Sequence[Path], layout: Layout, split: str | None, options: dict[str, Any]
) -> tuple[_References, list[PredictionFile]]:
    """The first file's references, which the others must share."""
    found, files = [], []
    given = (options["columns"] or {}) | ({"id": layout.id_column} if layout.id_column else {})
    for path in paths:
        column, columns = own_references.tell_apart(File(str(path)), layout.column, given)
        source = find_source("table", path, **options | {"columns": columns})
        found.append(references := _References.of(source, split))
        if split:  # the file's other rows are no extra ids
            references.reading.left_out.update(
                _References.of(source, None).labels["id"].to_pylist()
            )
        own_references.require_real_references(path, references.labels)
        own_references.require_same_references(path, references.labels, paths[0], found[0].labels)
        id_column = references.reading.columns.get("id")
        own = Layout(column, layout.text, id_column, is_numbered=id_column is None)
        files.append(references.predictions_in(path, own))
    title = found[0].title.replace("table", "its own references", 1)
    if reference := found[0].reading.columns.get("answer"):
        found[0].reading.notes.append(f"The references are in '{reference}'.")
    return replace(found[0], title=title), files


@dataclass(frozen=True)
class _AnswerScorer:
    labels: pa.Table
    format: str
    evaluator: str
    vectors: VectorSource | None
    is_csv: bool

    def evaluate(self, file: PredictionFile, predictions: Predictions) -> Evaluation:
        labels = self.labels
        respell = valued_like_references if self.is_csv or file.is_csv else None
        if self.format in TABLE_FORMATS and self.evaluator in VQA_EVALUATORS:  # as in a study
            labels, respell = with_clean_answers(labels), cleaned_like_references
            labels = labels.select([n for n in labels.column_names if n != WRITTEN_ANSWERS])
        evaluation = evaluate_answers(labels, predictions, self.evaluator, self.vectors, respell)
        outside = evaluation.counts.get("outside_choices", 0)
        if 2 * outside > labels.num_rows:
            raise InputError(
                f"{file.name}: {outside:,} of its choices are not among the questions' own; give "
                "the choices' letters or texts, or map them with --word-vectors"
            )

        def rescore(answers: Any) -> float:
            again = evaluate_answers(labels, Predictions(answers), self.evaluator, None, respell)
            return again.metrics.get("accuracy", 0)

        if (
            predictions.answer
            and not predictions.answers_by_choice
            and "accuracy" in evaluation.metrics
        ):
            accuracy = evaluation.metrics["accuracy"]
            evaluation.hints = list(collapse_hints(predictions.answer, labels, accuracy, rescore))
        if respell is valued_like_references and (answers := predictions.answer):
            pairs = zip(answers, respell(answers, labels), strict=True)
            if count := sum(given != read for given, read in pairs):
                evaluation.hints.append(
                    f"{count:,} answers such as 2.0 or TRUE are taken for the reference's spelling "
                    "of that value, since a CSV file has no types."
                )
        for name in ("answer", "explanation"):
            if (texts := getattr(predictions, name)) is not None:
                evaluation.questions = evaluation.questions.append_column(
                    name, pa.array(texts, pa.string())
                )
        return evaluation


def _matched(
    labels: pa.Table,
    files: Sequence[PredictionFile],
    left_out: Collection[str],
    missing: str,
    ignore_extra: bool,
) -> tuple[pa.Table, list[dict[str, int]]]:
    """The questions to score, and how many ids each file lacks or has besides."""
    known = set(labels["id"].to_pylist())
    problems, counts, skipped = [], [], set[str]()
    for file in files:
        lacking = file.missing(labels)
        extra = [id for id in file.entries if id not in known and id not in left_out]
        if known.isdisjoint(file.entries):
            raise InputError(
                f"{file.name}: none of its ids is in this split. It has {named([*file.entries])}; "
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
