"""Defines the command that has people rate explanations."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from vqalab.cli.options import AsJson, SetOptions, StudyFile, WorkspaceFolder
from vqalab.cli.output import announced, exit_on_error, print_result
from vqalab.errors import InputError
from vqalab.paths import DEFAULT_WORKSPACE


@announced("Gathering the study's results")
def rate(
    study: StudyFile,
    files: Annotated[list[Path] | None, Argument(metavar="[FILE]...", show_default=False)] = None,
    importing: Annotated[
        bool, Option("--import", help="Bring raters' FILEs into the report.")
    ] = False,
    questions: Annotated[
        int | None, Option(min=1, help="How many of each row to rate; 100 by default.")
    ] = None,
    variants: Annotated[
        list[str] | None,
        Option("--variant", metavar="ID", help="Rate only this variant. May be repeated."),
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="The sample's seed; 0 by default.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Where to write the page.")] = None,
    overrides: SetOptions = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Write a blinded page for people to rate explanations."""
    from vqalab.api import ratings, studies
    from vqalab.cli.display import show_results

    options = {"questions": questions, "variants": variants, "seed": seed, "out": out}
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    with exit_on_error(as_json):
        if importing != bool(files):
            raise InputError("to bring ratings in, write `vqalab rate STUDY --import FILE...`")
        if files and given:
            raise InputError("--questions, --variant, --seed and --out do not go with --import")
        if files:
            imported = ratings.import_ratings(study, overrides or (), workspace, files)
            print("\n".join(map(_describe_import, imported)), file=sys.stderr)
            results = studies.report(study, set=overrides or (), workspace=workspace)
        else:
            page = ratings.write_rating_page(study, overrides or (), workspace, **given)
    if not files:
        print_result(page, as_json, _show_page)
    elif as_json:
        print(json.dumps(results.as_json() | {"imported": imported}))
    else:
        show_results(results)


def _describe_import(file: dict[str, Any]) -> str:
    verb = "replace those in" if file["replaced"] else "are kept as"
    return (
        f"{file['file']}: {file['rater']!r} did {file['questions']} of {file['questions_wanted']} "
        f"questions, and answered {file['wrong']} wrongly. The ratings {verb} {file['kept_as']}"
    )


def _show_page(page: dict[str, Any]) -> None:
    from vqalab.cli.display import show_tables
    from vqalab.report.table import Table

    rows = [[r["label"], r["dataset"], str(r["seed"]), f"{r['questions']:,}"] for r in page["rows"]]
    header = ["Variant", "Dataset", "Seed", "Questions"]
    show_tables([Table("Rightly answered questions to rate", header, rows, text_columns=2)], ())
    print(
        f"Page: {page['page']}\nIt has {page['explanations']:,} explanations of "
        f"{page['questions']:,} questions. Send it to three or more raters, and give the files "
        "that they save to `vqalab rate STUDY --import`."
    )
