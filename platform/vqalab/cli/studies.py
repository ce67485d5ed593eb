"""The commands that work on studies."""

import json
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vqalab.cli.guard import EXIT_FAILED, AsJson, guarded
from vqalab.paths import DEFAULT_WORKSPACE

if TYPE_CHECKING:
    from vqalab.report.results import Results

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's YAML file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
]
Address = Annotated[str | None, typer.Option(help="A Ray cluster: 'auto' or its head's HOST:PORT.")]
WorkspaceFolder = Annotated[
    str,
    typer.Option("--workspace", metavar="FOLDER|URI", help="Where results are kept and reused."),
]


def run(
    study: StudyFile,
    overrides: Overrides = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    address: Address = None,
    as_json: AsJson = False,
) -> None:
    """Compute what is missing, and print the table."""
    from vqalab.api import studies

    # Ray's processes are cleaned up on the way out of an interrupt, but not of a plain kill.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with guarded(as_json):
        results = studies.run(study, set=overrides or (), workspace=workspace, address=address)
    show_run(results, as_json)


def plan(
    study: StudyFile,
    overrides: Overrides = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Check a study and its data; list its cells and stages."""
    from vqalab.api import studies
    from vqalab.cli.display import show_plan

    with guarded(as_json):
        preview = studies.plan(study, set=overrides or (), workspace=workspace)
    if as_json:
        print(json.dumps(preview))
    else:
        show_plan(preview)


def report(
    study: StudyFile,
    overrides: Overrides = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Print and write the tables of whatever has finished."""
    from vqalab.api import studies

    with guarded(as_json):
        results = studies.report(study, set=overrides or (), workspace=workspace)
    _show(results, as_json)


def gc(
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    delete: Annotated[bool, typer.Option("--delete", help="Free it too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what no study's results and no running job need."""
    from vqalab.api import studies
    from vqalab.cli.display import show_garbage

    with guarded(as_json):
        found = studies.gc(workspace, delete=delete).as_json() | {"deleted": delete}
    if as_json:
        print(json.dumps(found))
    else:
        show_garbage(found)


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write the example study files into a folder."""
    from vqalab.cli.examples import write_examples

    with guarded():
        lines = write_examples(folder)
    print("\n".join(lines))


def show_run(results: "Results", as_json: bool) -> None:
    _show(results, as_json)
    if results.failures:
        raise typer.Exit(EXIT_FAILED)


def _show(results: "Results", as_json: bool) -> None:
    from vqalab.cli.display import show_failures, show_results

    if as_json:
        print(json.dumps(results.as_json()))
    else:
        show_results(results)
    show_failures(results)
