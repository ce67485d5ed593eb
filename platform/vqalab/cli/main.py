"""Gathers the commands into the `vqalab` program."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

from typer import Exit, Option, Typer

import vqalab
from vqalab.cli import bundles, data, jobs, packs, studies
from vqalab.cli.ratings import rate
from vqalab.cli.score import score

app = Typer(
    help="Ablations and hyperparameter searches for visual question answering, on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_BUNDLES = (bundles.export, bundles.ask, bundles.predict, bundles.serve)
_JOBS = (jobs.submit, jobs.status, jobs.logs, jobs.stop, jobs.requirements)
_PACKS = (packs.pack, packs.unpack)
_STUDIES = (studies.run, studies.plan, studies.report)
# `--help` lists the commands in this order.
for command in (*_STUDIES, score, rate, *_PACKS, *_JOBS, *_BUNDLES, studies.init, studies.gc):
    app.command()(command)
app.command(hidden=True)(jobs.job)
app.add_typer(data.app, name="data")


def _print_version(requested: bool) -> None:
    if requested:
        print(vqalab.__version__)
        raise Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Declare the options that come before a command."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # An unprintable ± must not fail a finished run.
        sys.stdout.reconfigure(errors="replace")
    if sys.argv[1:2] == ["ask"]:  # It is short, and would spend a tenth of its time collecting.
        gc.disable()
    exit_codes: list[object] = []
    atexit.register(_skip_unloading_torch, exit_codes)  # The first to be registered runs last.
    try:
        app(prog_name="vqalab")
    except SystemExit as stop:
        exit_codes.append(stop.code)
        raise


def _skip_unloading_torch(exit_codes: list[object]) -> None:
    """End a command that succeeded, without the second that Python takes to free torch's modules.

    By now its threads have ended and the libraries' exit handlers have run.
    """
    if exit_codes == [0] and "torch" in sys.modules:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)
