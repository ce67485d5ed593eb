"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import io
import sys
from typing import Annotated

from typer import Exit, Option

import vqalab
from vqalab.cli import bundles, data, jobs, studies
from vqalab.cli.guard import new_app
from vqalab.cli.score import score

app = new_app("Ablations and hyperparameter searches for visual question answering, on Ray.")
_BUNDLES = (bundles.export, bundles.ask, bundles.serve)
_JOBS = (jobs.submit, jobs.status, jobs.logs, jobs.stop, jobs.requirements)
_STUDIES = (studies.run, studies.plan, studies.report)
for command in (*_STUDIES, score, *_JOBS, *_BUNDLES, studies.init, studies.gc):
    app.command()(command)
app.command(hidden=True)(jobs.job)
app.add_typer(data.app, name="data")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(vqalab.__version__)
        raise Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a table's ± must not fail a finished run
        sys.stdout.reconfigure(errors="replace")
    app(prog_name="vqalab")
