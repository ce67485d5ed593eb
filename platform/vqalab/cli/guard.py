"""What every command shares: exit codes, and a clean standard output."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Annotated

import typer

from vqalab.errors import InputError

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 2, 130

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
WordVectors = Annotated[
    str | None,
    typer.Option(help="A GloVe file or hub encoder that maps answers to the nearest choice."),
]


def new_app(help: str) -> typer.Typer:
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


@contextmanager
def guarded(
    as_json: bool = False, interrupted: str = "the same command continues from here"
) -> Iterator[None]:
    """Keep libraries' chatter off standard output, and turn known errors into exit codes."""
    try:
        with redirect_stdout(sys.stderr):
            yield
        return
    except InputError as error:
        message, code = str(error), EXIT_BAD_INPUT
    except OSError as error:
        message, code = str(error), EXIT_FAILED
    except KeyboardInterrupt:
        message, code = f"interrupted; {interrupted}", EXIT_INTERRUPTED
    print(f"error: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))
    raise typer.Exit(code)
