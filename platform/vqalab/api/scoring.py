"""Read datasets and score prediction files, for the command line and for Python users."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from vqalab.data.settings import Location
from vqalab.data.slices import slices_of
from vqalab.data.source import Source
from vqalab.data.tables.options import TableOptions
from vqalab.errors import InputError
from vqalab.metrics.predictions.file import PredictionLayout
from vqalab.metrics.predictions.inline_references import evaluator_from_names, read_with_references
from vqalab.metrics.predictions.references import MISSING_RULES, References
from vqalab.metrics.predictions.scorer import score_files
from vqalab.metrics.predictions.texts import TEXT_KINDS
from vqalab.metrics.settings import ScoreSettings
from vqalab.report.scores import Scores
from vqalab.settings import absolute, require_path
from vqalab.study.validation import BlockChecker

DataPath = str | Path | Mapping[str, str | Path]


def find_source(format: str, path: DataPath, **options: Any) -> Source:
    """Find a dataset's files. `options` are keys of a study's `data` block, such as `where`."""
    given = {name: value for name, value in options.items() if value}
    location = BlockChecker({}, "data").validate(Location, {"format": format, "path": path} | given)
    if location.path is None:
        raise InputError(f"format {location.format} has no files; a study generates it")
    return Source.find(location)


def read(format: str, path: DataPath, split: str | None = None, **options: Any) -> pa.Table:
    """Read a dataset's questions into an Arrow table that is the same for every format.

    It needs no image files, workspace or Ray.

    Args:
        format: The dataset's format, such as `"okvqa"`, `"table"` or `"hub"`.
        path: Its file, zip, folder or glob, or a dictionary with a path for each split. With
            format `"hub"`, it may also be a name such as `"owner/name@revision"`.
        split: The split to read. By default, all that are found are read.
        **options: For a table, any of `columns`, `where`, `slices`, `splits` and `config`, as in
            a study's `data` block.

    Returns:
        A table with a row for each question. Its columns include `id`, `image`, `question`,
        `answer` (the commonest one), `answers`, `choices`, `explanations` and `split`.

    Raises:
        InputError: If the files, the split or a column cannot be found, or a record is bad. The
            message gives the place and the cause.

    Example:
        >>> questions = vqalab.read("table", "data/slake", "test", where={"q_lang": "en"})
        >>> questions.select(["question", "answer"]).to_pylist()
    """
    return find_source(format, path, **options).read(split)


def score(
    predictions: str | Path | Sequence[str | Path],
    format: str | None = None,
    path: DataPath | None = None,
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
    """Score prediction files from any tool against one split of a dataset.

    It needs no image files, workspace or Ray. Without `format` and `path`, the references are taken
    from the files themselves, as VLMEvalKit's sheets and lmms-eval's logs hold them.

    Args:
        predictions: One file, or a list of files that are also compared with each other.
        format: The dataset's format, such as `"okvqa"` or `"table"`.
        path: Where the dataset is, as for `vqalab.read`.
        split: The split to score. It may be left out for a table that is not in files by split.
        text: What a file's bare texts are, where that cannot be guessed: `"answer"`, `"choice"`,
            `"explanation"`, or `"both"` for "answer because explanation".
        column: The column that holds the predictions, where it is not recognised.
        id_column: The column that holds the questions' ids, where it is not recognised.
        columns: The dataset's column for each role that is not recognised, as in
            `{"answer": "verdict"}`.
        where: The value, or values, that a row of the dataset must have in a column to be scored.
        slices: The dataset's columns by whose values accuracy is broken down.
        config: The configuration to read, where a dataset in the hub's layout has several.
        missing: What becomes of a question without a prediction: it is an `"error"`, it counts as
            `"wrong"`, or every file will `"skip"` it.
        ignore_extra: Whether to drop predictions whose ids are not in the split, which are
            otherwise an error.
        answer_bertscore: Whether to score the answers by BERTScore too. That is done anyway for
            free answers on VCR.
        **settings: The keys of a study's `score` block: `evaluator`, `word_vectors`, `metrics`,
            `explanations`, `tokenizer` and `bertscore_model`.

    Returns:
        The scores, on a scale of 100. For one file, `metrics` holds them by name. For several,
        `scores[n]` is one file's, `table` has a row for each, and `comparisons` their differences.

    Raises:
        InputError: If an option or a file is bad, or a file can be read in more than one way. The
            message gives the place and the cause.

    Example:
        >>> scores = vqalab.score("results.json", "okvqa", "data/okvqa", "val")
        >>> scores.metrics["accuracy"]
        >>> vqalab.score(["baseline.json", "ours.json"], "okvqa", "data/okvqa", "val").comparisons
    """
    if text is not None:
        _require_one_of("text", text, TEXT_KINDS)
    _require_one_of("missing", missing, MISSING_RULES)
    given = {name: value for name, value in settings.items() if value is not None}
    score_settings = BlockChecker({}, "score").validate(ScoreSettings, given)
    paths, layout = _absolute_paths(predictions), PredictionLayout(column, text, id_column)
    options: dict[str, Any] = {"where": where, "slices": slices, "config": config}

    if format and path:
        references = References.read(find_source(format, path, columns=columns, **options), split)
        files = [references.read_predictions(file, layout) for file in paths]
    elif format or path:
        raise InputError(
            "give both --format and --path, or neither if the file holds its references"
        )
    else:  # Each file is read twice: as a table of references, and as predictions.
        if id_column:
            columns = {**(columns or {}), "id": id_column}
        columns = (
            BlockChecker({}, "data").validate(TableOptions, {"columns": columns or {}}).columns
        )
        find_table = partial(find_source, "table", **options)
        references, files = read_with_references(paths, layout, split, columns, find_table)
        if not score_settings.evaluator:
            evaluator = evaluator_from_names(paths, references.reading.notes)
            score_settings = score_settings.model_copy(update={"evaluator": evaluator})

    references = references.match(files, missing, ignore_extra)
    evaluations = score_files(files, references, score_settings, answer_bertscore=answer_bertscore)
    reading = references.reading
    by_slice = slices_of(references.labels, reading.options.slices)
    return Scores(references.title, _short_names(paths), evaluations, by_slice, reading.notes)


def _require_one_of(name: str, value: str, valid: Sequence[str]) -> None:
    if value not in valid:
        raise InputError(f"{name}: '{value}' is not one of {', '.join(valid)}")


def _absolute_paths(files: Any) -> list[Path]:
    paths = list(files) if isinstance(files, list | tuple | Iterator) else [files]
    if not paths:
        raise InputError("no prediction file was given")
    for path in paths:
        require_path(path, "the path of a file of predictions")
    return list(map(absolute, paths))


def _short_names(paths: Sequence[Path]) -> list[str]:
    """Return the shortest endings of the paths that tell the files apart."""
    for depth in range(1, max(len(path.parts) for path in paths)):
        names = [str(Path(*path.parts[-depth:])) for path in paths]
        if len(set(names)) == len(set(paths)):
            return names
    return [str(path) for path in paths]
