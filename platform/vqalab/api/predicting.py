"""Answers a whole table or folder with a bundle, for the command line and for Python users."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
from rich.console import Console
from rich.progress import Progress

from vqalab.api.scoring import DataPath, find_source
from vqalab.bundles.answer_file import AnswerFile, answer_columns, answer_table, fingerprint
from vqalab.bundles.batches import BATCH_SIZE, answer_in_batches, table_questions
from vqalab.bundles.format import Bundle
from vqalab.bundles.model import load
from vqalab.data.new_questions import NewQuestions
from vqalab.data.source import Source
from vqalab.data.tables.formats import TABLE_FORMATS
from vqalab.errors import InputError
from vqalab.settings import absolute, require_path

_LOG_SECONDS = 60
_UNKNOWN_WORDS = "there are words that the model never met in training"


def predict(
    bundle: str | Path,
    table: DataPath,
    out: str | Path | None = None,
    *,
    format: str = "table",
    split: str | None = None,
    images: str | Path | None = None,
    columns: Mapping[str, str | None] | None = None,
    where: Mapping[str, Any] | None = None,
    config: str | None = None,
    missing_images: str = "error",
    question: str | Sequence[str] = (),
    explain: bool = True,
    batch_size: int = BATCH_SIZE,
    device: str | None = None,
    trust_code: bool = False,
    progress: bool = True,
) -> pa.Table:
    """Answer every question of a table with a bundle, in batches. It needs no Ray or workspace.

    The model gets each question's choices, and the columns that its prompts name. The table needs
    no answers. With `out`, the same call continues after an interruption.

    Args:
        bundle: A folder that `vqalab.export` wrote.
        table: The questions, as for `vqalab.read`; or, with `question`, a folder or zip of images.
        out: A `.jsonl`, `.json`, `.csv` or `.parquet` file to write, which `vqalab.score` reads.
        format: The dataset's format, if it is not a plain table.
        split: The split to answer, where the dataset has files for several.
        images: The folder or zip of the images, if they do not lie beside the table.
        columns: The table's column for each role that is not recognised.
        where: The value, or values, that a row must have in a column to be answered.
        config: The configuration to read, where a dataset in the hub's layout has several.
        missing_images: Whether a question without its image is an `"error"`, or one to `"skip"`.
        question: One question, or several, to ask about every image of a folder.
        explain: Whether a model that can explain its answers does so. Leaving that out is faster.
        batch_size: How many questions are answered at once. It is halved if a GPU's memory is full.
        device: A torch device, such as `"cpu"`. By default it is a GPU, if torch can use one.
        trust_code: Whether to run the Python code in a bundle of someone's own family.
        progress: Whether to show progress and notes on standard error.

    Returns:
        An Arrow table with each question's `id`, `image`, `question` and `answer`, and its
        `choice`, `explanation` and `confidence` where the model gives them.

    Raises:
        InputError: The bundle, the table or an image is bad, or `out` holds something else. All of
            that is checked before the model is loaded.

    Example:
        >>> vqalab.predict("my-bundle", "data/slake", "answers.jsonl", split="test")
        >>> vqalab.score("answers.jsonl", "table", "data/slake", "test")
        >>> vqalab.predict("my-bundle", "photos", question="Is there a fracture?")
    """
    if missing_images not in ("error", "skip"):
        raise InputError(f"--missing-images: choose error or skip, not '{missing_images}'")
    if not isinstance(batch_size, int) or batch_size < 1:
        raise InputError(f"--batch-size: expected a whole number from 1 up, not {batch_size!r}")
    opened, console = Bundle.open(bundle), Console(stderr=True, quiet=not progress)
    opened.index.require_trust(trust_code)
    file = None if out is None else AnswerFile(absolute(out))
    if opened.index.prompt_columns and (question or format.lower() not in TABLE_FORMATS):
        name = opened.index.prompt_columns[0]
        raise InputError(
            f"{bundle}: this model's prompt holds {{{name}}}, so it can only answer a table that "
            f"has the column '{name}'"
        )
    options: dict[str, Any] = {"columns": columns, "where": where, "config": config}

    with TemporaryDirectory(prefix="vqalab-") as scratch:
        if question:
            others = options | {"split": split, "images": images, "format": format != "table"}
            asked = _about_folder(table, question, [name for name in others if others[name]])
        else:
            source, root = _find_table(format, table, options), absolute(images) if images else None
            asked = NewQuestions.read(
                source, split, root, opened.index.prompt_columns, Path(scratch)
            )
        if missing_images == "skip":
            asked = asked.without_missing_images()
        for note in asked.notes:
            console.print(note, style="dim", markup=False, soft_wrap=True)
        checked = asked.checked_images(highlights=opened.index.draws_highlights)
        questions = table_questions(asked.table, checked, explain=explain)
        keys = {q.id: fingerprint(opened.digest, q) for q in questions}
        answers, notes = file.earlier([*keys.values()]) if file else {}, Counter[str]()
        if answers:
            console.print(f"{len(answers):,} of {len(keys):,} questions were answered already.")
        if left := [q for q in questions if keys[q.id] not in answers]:
            batches = answer_in_batches(
                load(bundle, device, trust_code=trust_code), left, batch_size
            )
            for batch in _with_progress(batches, len(left), console):
                answers |= (new := {keys[q.id]: answer_columns(q, reply) for q, reply in batch})
                if file:
                    file.add(new)
                notes.update(note for _, reply in batch for note in reply.get("notes", ()))
                notes.update(_UNKNOWN_WORDS for _, reply in batch if "unknown_words" in reply)
    for note, count in notes.items():
        console.print(f"In {count:,} of {len(left):,} questions, {note}.", markup=False)
    result = answer_table(asked.table, [*keys.values()], answers)
    if file:
        file.finish(result)
    return result.drop_columns("fingerprint")


def _with_progress[Batch: Sized](
    batches: Iterable[Batch], total: int, console: Console
) -> Iterator[Batch]:
    """Yield the batches, and show a bar in a terminal or a line a minute in a log."""
    is_log = not console.is_terminal and not console.is_jupyter
    with Progress(console=console, transient=True, disable=is_log or console.quiet) as bar:
        task, done, logged_at = bar.add_task("Answering", total=total), 0, time.monotonic()
        for batch in batches:
            yield batch
            bar.update(task, completed=(done := done + len(batch)))
            if is_log and time.monotonic() - logged_at > _LOG_SECONDS:
                console.print(f"{done:,} of {total:,} questions are answered.")
                logged_at = time.monotonic()


def _find_table(format: str, path: DataPath, options: Mapping[str, Any]) -> Source:
    try:
        return find_source(format, path, **options)
    except InputError as error:
        if not str(error).endswith("no table in it"):
            raise
        raise InputError(f"{error}; --question asks about each image of a folder") from None


def _about_folder(folder: Any, question: str | Sequence[str], unused: list[str]) -> NewQuestions:
    if unused:
        raise InputError(f"--{unused[0]} has no effect with --question; leave it out")
    require_path(folder, "the path of a folder of images")
    if not (path := absolute(folder)).is_dir() and path.suffix.lower() != ".zip":
        raise InputError(
            f"{folder}: --question needs a folder or zip of images, and this is neither; for a "
            "single image, use `vqalab ask`"
        )
    return NewQuestions.about_folder(path, [question] if isinstance(question, str) else question)
