"""Defines the commands that pass a study and its results on to a colleague."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import vqalab
from vqalab.cli.options import AsJson, SetOptions, StudyFile, WorkspaceFolder
from vqalab.cli.output import announced, exit_on_error, print_result
from vqalab.paths import DEFAULT_WORKSPACE

PackFile = Annotated[Path, Argument(metavar="FILE.zip")]


@announced("Packing the study")
def pack(
    study: StudyFile,
    file: PackFile,
    keep_paths: Annotated[
        bool, Option("--keep-paths", help="Pack even if your code or texts name this machine.")
    ] = False,
    overrides: SetOptions = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Zip all that a colleague needs to check and rerun the table."""
    from vqalab.api import packs

    with exit_on_error(as_json):
        packed = packs.pack(study, file, overrides or (), workspace, keep_paths=keep_paths)
    print_result(packed, as_json, _show_pack)


@announced("Checking the pack")
def unpack(
    file: PackFile, folder: Annotated[Path, Argument(metavar="DIR")], as_json: AsJson = False
) -> None:
    """Check a pack and write its files into a new folder."""
    from vqalab.packs.archive import unpack_archive

    with exit_on_error(as_json):
        unpacked = unpack_archive(file, folder)
    print_result(unpacked, as_json, _show_unpacked)


def _show_pack(packed: dict[str, Any]) -> None:
    from rich.filesize import decimal

    print(f"Pack: {packed['pack']} ({decimal(packed['bytes'])})")
    print(f"It holds {packed['runs']} of {packed['runs_wanted']} runs, and redraws their table.")
    if packed["code"]:
        print(f"It holds your code: {', '.join(packed['code'])}")
    print("It also holds the dataset's questions and answers, and any photos in the report.")
    if packed["inputs"]:
        print("To rerun it, a colleague also needs:")
    for place, path in packed["inputs"].items():
        print(f"  {place}, which is your {path}")
    for leak in packed["leaks"]:
        print(f"Kept as you asked: {leak}")


def _show_unpacked(unpacked: dict[str, Any]) -> None:
    print(f"Unpacked, and nothing was run. After `cd {shlex.quote(unpacked['folder'])}`:")
    print("  report/report.html                             shows the results")
    print("  vqalab report study.yaml --workspace results   works the tables out again")
    print("  vqalab run study.yaml                          reruns it; README.md lists its inputs")
    if unpacked["code"]:
        print(
            f"Both commands run its author's code, so read it first: {', '.join(unpacked['code'])}"
        )
    if unpacked["vqalab"] != vqalab.__version__:
        print(f"It was packed by vqalab {unpacked['vqalab']}; another may not find its results.")
