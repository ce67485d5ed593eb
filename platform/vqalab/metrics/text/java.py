"""Find Java and the jars that the COCO scorers run."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from vqalab.data.fetch.catalog import CORENLP_JARS
from vqalab.settings import cache_folder

# Otherwise the jars read text, and print numbers, in the machine's locale.
_LOCALE_FLAGS = ("-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")


class JavaError(OSError):
    """A scorer's Java process failed."""


def package_file(*parts: str) -> Path:
    """Return a path inside the installed pycocoevalcap, without importing it."""
    spec = find_spec("pycocoevalcap")
    assert spec and spec.submodule_search_locations
    return Path(next(iter(spec.submodule_search_locations)), *parts)


def corenlp_jars() -> list[Path]:
    return [cache_folder() / "spice" / name for name in CORENLP_JARS]


def command(*arguments: str | Path) -> list[str]:
    """Return the command that runs Java with these arguments."""
    java = _find_java()
    if java is None:
        raise JavaError(what_is_missing(for_spice=False))
    return [java, *_LOCALE_FLAGS, *map(str, arguments)]


def run(command: Sequence[str], name: str, text: str = "") -> str:
    """Run a command with `text` as its input, and return its output. Errors call it `name`."""
    finished = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if finished.returncode:
        stderr = finished.stderr.decode(errors="replace").strip()[-1000:]
        raise JavaError(f"{name} failed with exit code {finished.returncode}: {stderr}")
    return finished.stdout.decode()


def what_is_missing(for_spice: bool) -> str | None:
    """Return what the user must install, with the commands that do it, or None if nothing."""
    needs = []
    if _find_java() is None:
        prefix = shlex.quote(str(cache_folder() / "java"))
        needs.append(f"Java (`conda create -y -p {prefix} -c conda-forge openjdk=25`)")
    if for_spice and not all(jar.exists() for jar in corenlp_jars()):
        needs.append("CoreNLP 3.6.0 (`vqalab data fetch spice`)")
    return f"needs {' and '.join(needs)}" if needs else None


def _find_java() -> str | None:
    """Return the first working Java on the PATH, in JAVA_HOME or in vqalab's cache."""
    homes = (os.environ.get("JAVA_HOME"), cache_folder() / "java")
    for folder in (None, *(Path(home) / "bin" for home in homes if home)):
        if (java := shutil.which("java", path=folder)) and _runs(java):
            return java
    return None


@cache
def _runs(java: str) -> bool:
    """Whether this is a real Java, and not macOS's stub that only offers to install one."""
    return subprocess.run([java, "-version"], capture_output=True, check=False).returncode == 0
