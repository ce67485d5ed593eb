"""Gives every command the same exit codes, and a standard output that holds only its result."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import wraps
from typing import Any

from typer import Exit

from vqalab.errors import InputError

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 2, 130


def print_result(result: Any, as_json: bool, show: Callable[[Any], None]) -> None:
    """Print a command's result as JSON, or else let `show` print it for people."""
    if as_json:
        print(json.dumps(result))
    else:
        show(result)


def announced[**P](line: str) -> Callable[[Callable[P, None]], Callable[P, None]]:
    """Make a slow command say at once what it does, before it imports or reads anything."""

    def decorate(command: Callable[P, None]) -> Callable[P, None]:
        @wraps(command)
        def announce_and_run(*arguments: P.args, **options: P.kwargs) -> None:
            print(f"{line}...", file=sys.stderr)
            command(*arguments, **options)

        return announce_and_run

    return decorate


@contextmanager
def exit_on_error(
    as_json: bool = False, interrupt_hint: str = "the same command continues from here"
) -> Iterator[None]:
    """Turn a known error into a message and an exit code, without a traceback.

    Whatever the block prints goes to standard error, which keeps libraries' chatter out of results.
    """
    try:
        with redirect_stdout(sys.stderr):
            yield
        return
    except InputError as error:
        message, code = str(error), EXIT_BAD_INPUT
    except OSError as error:
        is_plain = error.filename and error.strerror and not error.filename2
        message = f"{error.filename}: {error.strerror}" if is_plain else str(error)
        code = EXIT_FAILED
    except KeyboardInterrupt:
        message, code = f"interrupted; {interrupt_hint}", EXIT_INTERRUPTED
    print(f"error: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))
    raise Exit(code)
