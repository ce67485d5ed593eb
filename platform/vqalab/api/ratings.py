"""Asking people to rate a study's explanations, and taking their ratings in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vqalab.api.studies import Overrides, finished_plan, leased_workspace, load_study
from vqalab.errors import InputError, nearest_hint
from vqalab.report.ratings.files import import_files
from vqalab.report.ratings.form import write_form
from vqalab.report.ratings.sample import explains
from vqalab.report.summary import summarise
from vqalab.settings import absolute
from vqalab.store.paths import LocalPath, write_with_copy
from vqalab.study.folder import StudyFolder
from vqalab.study.gather import gather_record


def write_rating_page(
    study: Path,
    overrides: Overrides,
    workspace: str,
    *,
    variants: Sequence[str] = (),
    questions: int = 100,
    seed: int = 0,
    out: Path | None = None,
) -> dict[str, Any]:
    """Write the page for the rows that explain, or for `variants`, and say what it holds."""
    if out and (out.suffix.lower() != ".html" or out.exists()):
        raise InputError(f"{out}: {'already exists' if out.exists() else 'must end in .html'}")
    with leased_workspace(workspace, create=False) as opened:
        record = gather_record(finished_plan(study, overrides, opened))
        if not record.cells:
            raise InputError(f"{study}: no run with these settings has finished in {workspace}")
        rows = [s for s in summarise(record) if s.cells and explains(s.test_parts[0])]
        if not rows:
            raise InputError(f"{study}: no finished row wrote explanations for its test questions")
        explaining = {summary.row.variant for summary in rows}
        for variant in set(variants) - explaining:
            hint = nearest_hint(variant, explaining)
            raise InputError(f"--variant: '{variant}' has no finished explanations; {hint}")
        rows = [summary for summary in rows if summary.row.variant in (variants or explaining)]
        form = write_form(rows, seed, questions)
        form.page.save(record.report_folder)
        default = record.report_folder / f"rate-{form.page.id}.html"
        write_with_copy(file := LocalPath(absolute(out)) if out else default, form.html.encode())
    return {
        "page": str(file.local),
        "questions": len(form.page.questions),
        "explanations": sum(len(shown.explanations) for shown in form.page.questions.values()),
        "rows": [
            summary.cells[0].identity | {"dataset": summary.data.label, "questions": size}
            for summary, size in zip(rows, form.sizes, strict=True)
        ],
    }


def import_ratings(
    study: Path, overrides: Overrides, workspace: str, files: Sequence[Path]
) -> list[dict[str, Any]]:
    """Keep raters' files for the study's reports from now on, and say what each holds."""
    with leased_workspace(workspace, create=False) as opened:
        return import_files(files, StudyFolder(opened, load_study(study, overrides)).report)
