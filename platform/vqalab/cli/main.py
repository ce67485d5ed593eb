"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import json
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from vqalab.errors import InputError

if TYPE_CHECKING:
    from vqalab.report.results import Results

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 2, 130

app = typer.Typer(
    help="Ablations and hyperparameter searches for visual question answering, on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's YAML file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
]
WorkspaceFolder = Annotated[
    str, typer.Option("--workspace", metavar="FOLDER", help="Where results are kept and reused.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Value = TypeVar("Value")


@app.command()
def run(
    study: StudyFile,
    overrides: Overrides = None,
    workspace: WorkspaceFolder = "workspace",
    address: Annotated[
        str | None, typer.Option(help="A Ray cluster: 'auto' or its head's HOST:PORT.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compute what is missing, and print the table."""
    from vqalab import api

    # Ray's processes are cleaned up on the way out of an interrupt, but not of a plain kill.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options: dict[str, Any] = {"set": overrides or (), "workspace": workspace, "address": address}
    results = _guarded(lambda: api.run(study, **options), as_json)
    _show(results, as_json)
    raise typer.Exit(EXIT_FAILED if results.failures else 0)


@app.command()
def plan(
    study: StudyFile,
    overrides: Overrides = None,
    workspace: WorkspaceFolder = "workspace",
    as_json: AsJson = False,
) -> None:
    """Check a study and its data; list its cells and stages."""
    from vqalab import api
    from vqalab.cli.display import show_plan

    preview = _guarded(lambda: api.plan(study, set=overrides or (), workspace=workspace), as_json)
    if as_json:
        print(json.dumps(preview))
    else:
        show_plan(preview)


@app.command()
def report(
    study: StudyFile,
    overrides: Overrides = None,
    workspace: WorkspaceFolder = "workspace",
    as_json: AsJson = False,
) -> None:
    """Print and write the tables of whatever has finished."""
    from vqalab import api

    results = _guarded(lambda: api.report(study, set=overrides or (), workspace=workspace), as_json)
    _show(results, as_json)


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write the example study files into a folder."""
    from vqalab.cli.examples import write_examples

    for line in _guarded(lambda: write_examples(folder), as_json=False):
        print(line)


def _guarded(work: Callable[[], Value], as_json: bool) -> Value:
    """Keep libraries' chatter off standard output, and turn known errors into exit codes."""
    try:
        with redirect_stdout(sys.stderr):
            return work()
    except InputError as error:
        message, code = str(error), EXIT_BAD_INPUT
    except OSError as error:
        message, code = str(error), EXIT_FAILED
    except KeyboardInterrupt:
        message, code = "interrupted; the same command continues from here", EXIT_INTERRUPTED
    print(f"error: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))
    raise typer.Exit(code)


def _show(results: "Results", as_json: bool) -> None:
    from vqalab.cli.display import show_failures, show_results

    if as_json:
        print(json.dumps(results.as_json()))
    else:
        show_results(results)
    show_failures(results)


def main() -> None:
    app(prog_name="vqalab")
