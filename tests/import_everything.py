"""Runs every import in the package, also those inside functions, and then tries the command line.

`make test-lowest` runs this with the oldest libraries that pyproject.toml allows.
"""

import ast
import sys
from importlib import import_module
from pathlib import Path

import vqalab

PACKAGE = Path(vqalab.__file__).parent
# Users install these themselves, for the trackers that they want.
OPTIONAL = ("mlflow", "wandb")


def import_statements():
    """Yield a statement that imports each module, and each statement by which it imports."""
    for file in sorted(PACKAGE.rglob("*.py")):
        if file.stem != "__main__":
            parts = file.relative_to(PACKAGE.parent).with_suffix("").parts
            yield f"import {'.'.join(parts).removesuffix('.__init__')}"
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield ast.unparse(node)


def failures():
    for statement in dict.fromkeys(import_statements()):
        try:
            exec(statement, {})
        except Exception as error:
            if getattr(error, "name", None) not in OPTIONAL:
                yield f"{statement}: {error!r}"

    app = import_module("vqalab.cli.main").app
    runner = import_module("typer.testing").CliRunner()
    for command in ["data", *(command.callback.__name__ for command in app.registered_commands)]:
        if (result := runner.invoke(app, [command, "--help"])).exit_code:
            yield f"vqalab {command} --help: {result.exception!r}"
    # An old typer with a new click lets a missing argument through as None.
    if "Missing argument" not in runner.invoke(app, ["plan"]).output:
        yield "vqalab plan: a missing argument is not noticed"


if __name__ == "__main__":
    sys.exit("\n".join(failures()) or 0)
