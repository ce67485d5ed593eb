"""Defines the commands that work on studies and their workspace."""

import signal
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import vqalab
from vqalab.cli.options import Address, AsJson, SetOptions, StudyFile, WorkspaceFolder
from vqalab.cli.output import EXIT_FAILED, announced, exit_on_error, print_result
from vqalab.paths import DEFAULT_WORKSPACE


@announced("Reading the study")
def run(
    study: StudyFile,
    overrides: SetOptions = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    address: Address = None,
    as_json: AsJson = False,
) -> None:
    """Compute what is missing, and print the table."""
    from vqalab.cli.display import show_results

    # Ray's processes are cleaned up on the way out of an interrupt, but not of a plain kill.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with exit_on_error(as_json):
        results = vqalab.run(study, set=overrides or (), workspace=workspace, address=address)
    show_results(results, as_json)
    if results.failures:
        raise Exit(EXIT_FAILED)


@announced("Checking the study and its data")
def plan(
    study: StudyFile,
    overrides: SetOptions = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Check a study and its data; list its cells and stages."""
    from vqalab.cli.display import show_plan

    with exit_on_error(as_json):
        preview = vqalab.plan(study, set=overrides or (), workspace=workspace)
    print_result(preview, as_json, show_plan)


@announced("Gathering the study's results")
def report(
    study: StudyFile,
    overrides: SetOptions = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Print and write the tables of whatever has finished."""
    from vqalab.api import studies
    from vqalab.cli.display import show_results

    with exit_on_error(as_json):
        results = studies.report(study, set=overrides or (), workspace=workspace)
    show_results(results, as_json)


@announced("Looking through the workspace")
def gc(
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    delete: Annotated[bool, Option("--delete", help="Free it too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what no study's results and no running job need."""
    from vqalab.api import studies
    from vqalab.cli.display import show_garbage

    with exit_on_error(as_json):
        garbage = studies.gc(workspace, delete=delete).as_json() | {"deleted": delete}
    print_result(garbage, as_json, show_garbage)


def init(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Write the example study files into a folder."""
    from vqalab.cli.examples import write_examples

    with exit_on_error():
        lines = write_examples(folder)
    print("\n".join(lines))
