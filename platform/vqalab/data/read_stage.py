"""The stage that turns a dataset's files into the table of questions."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from vqalab.data.formats.layouts import LAYOUTS
from vqalab.data.source import Source, read_questions
from vqalab.data.tables.embedded import Packer
from vqalab.data.tables.files import Files
from vqalab.data.tables.options import TableOptions
from vqalab.data.tables.rows import Reading
from vqalab.errors import InputError
from vqalab.store.files import HashedFile, hashed
from vqalab.store.stage import Stage
from vqalab.store.work_item import StageRun
from vqalab.store.workspace import Workspace

_VERSION = 2
HashedFiles = Mapping[str, Mapping[str, HashedFile]]


def reading_stage(source: Source, workspace: Workspace, *, whole: bool) -> Stage:
    """Unless `whole`, an official layout needs only the split that is tested on."""
    needed = LAYOUTS[source.format].needed_to_train if source.format in LAYOUTS else ()
    source.require(*(needed if whole else needed[-1:]))
    files = {
        split: {role: hashed(file, workspace) for role, file in by_role.items()}
        for split, by_role in source.files.items()
        if whole or not needed or split == needed[-1]
    }
    return stage_for(source.format, files, source.options, _VERSION)


def stage_for(format: str, files: HashedFiles, options: TableOptions, version: int) -> Stage:
    return Stage("read", read_files, {"format": format, "files": files, **options.given}, version)


def without_hashes(files: HashedFiles) -> Files:
    return {
        split: {role: f.file for role, f in by_role.items()} for split, by_role in files.items()
    }


def read_files(run: StageRun, format: str, files: HashedFiles, **options: Any) -> dict[str, Any]:
    """Images that the files hold in themselves are saved beside the table."""
    with closing(Packer(run.output.folder)) as packer:
        reading = Reading(TableOptions.model_construct(**options), store_image=packer.store)
        questions = read_questions(format, without_hashes(files), reading)
    InputError.raise_for(reading.problems)
    run.output.save_table("questions", questions)
    return {"notes": reading.notes}
