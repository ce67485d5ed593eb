"""The stage that turns a dataset's files into the table of questions."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from operator import attrgetter
from typing import Any

from vqalab.data.formats.layouts import LAYOUTS
from vqalab.data.parts import TEST
from vqalab.data.source import Source, read_questions
from vqalab.data.tables.embedded import ImagePacker
from vqalab.data.tables.options import TableOptions
from vqalab.data.tables.rows import ReadContext
from vqalab.errors import InputError
from vqalab.store.files import HashedFile, hashed
from vqalab.store.keys import added_later
from vqalab.store.stage import Stage
from vqalab.store.work_item import StageRun
from vqalab.store.workspace import Workspace

_VERSION = 2
HashedFiles = Mapping[str, Mapping[str, HashedFile]]
"""A dataset's files with their digests, by split and then by role."""


def map_files(function: Callable[[Any], Any], files: Mapping[str, Mapping[str, Any]]) -> Any:
    """Apply `function` to each of a dataset's files, keeping them by split and role."""
    return {
        split: {role: function(file) for role, file in by_role.items()}
        for split, by_role in files.items()
    }


def hash_files(
    source: Source, workspace: Workspace, *, all_splits: bool, with_unlabelled: bool = False
) -> HashedFiles:
    """Hash the files to read.

    Without `all_splits`, an official layout gives its tested split, and `with_unlabelled` also
    any that is for a leaderboard.
    """
    files = source.files
    if layout := LAYOUTS.get(source.format):
        required = layout.required_splits if all_splits else layout.required_splits[-1:]
        source.require(*required)
        if not all_splits:
            wanted = [*required, TEST] if with_unlabelled else required
            files = {split: files[split] for split in wanted if split in files}
    return map_files(lambda file: hashed(file, workspace), files)


def read_stage(
    format: str,
    files: HashedFiles,
    options: TableOptions,
    prompt_columns: tuple[str, ...] = (),
    version: int = _VERSION,
    *,
    for_scoring: bool = False,
) -> Stage:
    """Return the stage that reads `files`, which is keyed by their content and not their place."""
    arguments = {"format": format, "files": files, **options.given}
    arguments |= added_later("prompt_columns", prompt_columns, old_value=())
    arguments |= added_later("for_scoring", for_scoring, old_value=False)
    return Stage("read", read_files, arguments, version)


def read_files(
    run: StageRun,
    format: str,
    files: HashedFiles,
    prompt_columns: Sequence[str] = (),
    for_scoring: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Save the table of questions, and beside it any images that are embedded in the files."""
    with closing(ImagePacker(run.output.folder)) as packer:
        reading = ReadContext(
            TableOptions.model_construct(**options),
            for_scoring=for_scoring,
            store_image=packer.store,
            prompt_columns=prompt_columns,
        )
        questions = read_questions(format, map_files(attrgetter("file"), files), reading)
    InputError.raise_for(reading.problems)
    run.output.save_table("questions", questions)
    return {"notes": reading.notes}
