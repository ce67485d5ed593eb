"""Defines the arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

AsJson = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
StudyFile = Annotated[Path, Argument(metavar="STUDY", help="The study's YAML file.")]
SetOptions = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
]
Address = Annotated[str | None, Option(help="A Ray cluster: 'auto' or its head's HOST:PORT.")]
WorkspaceFolder = Annotated[
    str, Option(metavar="FOLDER|URI", help="Where results are kept and reused.")
]
