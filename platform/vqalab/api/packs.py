"""Packing a study with its results for a colleague."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vqalab.api.studies import Overrides, finished_plan, load_study, opened_for_reading, report
from vqalab.errors import InputError
from vqalab.packs.anonymous import Anonymiser, map_texts
from vqalab.packs.archive import REPORT, RESULTS, write_archive
from vqalab.packs.results import copy_results
from vqalab.packs.study_files import STUDY, input_paths, write_study_files
from vqalab.report.summary import RowSummary, summarise
from vqalab.settings import absolute
from vqalab.store.workspace import Workspace
from vqalab.study.gather import gather_record

_REPORT_FILES = ("report.*", "table.*", "results.json", "plots", "leaderboard")
# These hold the paths and the id of the machine that drew the report.
_LEFTOVERS = (
    "digests", "runs", "claims", "scratch", "failures", "studies/*/needs", "studies/*/page.json",
)  # fmt: skip


def pack(
    study: Path, file: Path, overrides: Overrides, workspace: str, *, keep_paths: bool = False
) -> dict[str, Any]:
    """Write the zip, once its own report has given the workspace's numbers, and describe it."""
    if file.suffix.lower() != ".zip" or file.exists():
        raise InputError(f"{file}: {'already exists' if file.exists() else 'must end in .zip'}")
    with opened_for_reading(workspace) as opened, tempfile.TemporaryDirectory() as temporary:
        folder, plan = Path(temporary).resolve(), finished_plan(study, overrides, opened)
        plan.state.restore_errors(plan.folder.errors())
        record = gather_record(plan)
        if not record.cells:
            raise InputError(
                f"{study}: no run with these settings has finished in {workspace}; give the same "
                "--set options as to `run`"
            )
        inputs = (path for _, path in input_paths(plan.study))
        anonymiser = Anonymiser(inputs, str(opened.root), Path(plan.study.call.file).parent)
        renamed = write_study_files(plan, record, anonymiser, folder)
        try:
            packed = load_study(folder / STUDY, ())
            copy_results(plan, packed, Workspace.for_pack(folder / RESULTS), anonymiser, renamed)
            _draw_report(folder, summarise(record))
        except InputError as error:
            cause = str(error).replace(f"{folder}/", "")
            raise InputError(f"{study} cannot be redrawn from a pack alone: {cause}") from None
        leaks = list(anonymiser.leaks(folder))
        if not keep_paths:
            InputError.raise_for(leaks, "Take that out, or pack it anyway with --keep-paths.")
        write_archive(folder, absolute(file))
        code = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.py"))
    return {
        "pack": str(absolute(file)),
        "bytes": absolute(file).stat().st_size,
        "runs": len(record.cells),
        "runs_wanted": len(record.cells) + len(record.unfinished),
        "code": code,
        "inputs": {place: str(path) for path, place in anonymiser.places.items()},
        "leaks": leaks,
    }


def _draw_report(folder: Path, expected: Sequence[RowSummary]) -> None:
    """Report the packed study as a colleague would, and move the files to the pack's `report/`."""
    results = report(folder / STUDY, workspace=folder / RESULTS)
    if _numbers(results.summaries) != _numbers(expected):
        raise InputError("its numbers come out differently, as when a path is part of a result")
    drawn = results.report.parent
    (folder / REPORT).mkdir()
    for path in [path for pattern in _REPORT_FILES for path in drawn.glob(pattern)]:
        shutil.move(path, folder / REPORT)
    for path in [path for pattern in _LEFTOVERS for path in (folder / RESULTS).glob(pattern)]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    def relative(text: str) -> str:
        return text.replace(f"{drawn}/", f"{REPORT}/").replace(f"{folder}/", "")

    for file in (folder / REPORT / "results.json", *drawn.glob("files/*/origin.json")):
        file.write_text(json.dumps(map_texts(relative, json.loads(file.read_bytes()))))


def _numbers(summaries: Sequence[RowSummary]) -> list[object]:
    return [(len(s.cells), s.test, s.differences, s.validation) for s in summaries]
