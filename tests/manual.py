"""Following a page of the manual as its reader would, in the current folder."""

import re
import shlex
from pathlib import Path

from typer.testing import CliRunner

from vqalab.cli.main import app

# A block that belongs in a file follows "… as `name.yaml`:" or "… the end of `name.yaml`:".
_BLOCK = re.compile(r"(?:`(\w+\.yaml)`:\n\n)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def follow(page, run_command):
    """Write the page's YAML files, run its Python, and pass each command's words to `run_command`.

    Return the variables that its Python has set.
    """
    text, variables = (Path(__file__).parents[1] / "docs" / page).read_text("utf-8"), {}
    for file, language, block in _BLOCK.findall(text):
        if language == "yaml":
            with Path(file).open("a", encoding="utf-8") as stream:
                stream.write(block)
        elif language == "python":
            exec(block, variables)
        elif language == "sh":
            for line in block.splitlines():
                run_command(*shlex.split(line))
    return variables


def invoke(*arguments):
    """Run vqalab in this process, require that it succeeds, and return what it printed."""
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
