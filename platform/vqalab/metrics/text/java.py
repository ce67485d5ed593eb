"""Finding Java and the jars that the COCO scorers run."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from vqalab.data.fetch.catalog import CORENLP_JARS
from vqalab.settings import cache_folder

# SPICE writes its results through the JavaScript engine that Java 15 removed.
_SPICE_JAVAS = range(8, 15)
# Otherwise the jars read text, and print numbers, in the machine's locale.
_NEUTRAL = ("-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")


class JavaError(OSError):
    """A scorer's Java process failed."""


def package_file(*parts: str) -> Path:
    spec = find_spec("pycocoevalcap")
    assert spec and spec.submodule_search_locations
    return Path(next(iter(spec.submodule_search_locations)), *parts)


def corenlp_jars() -> list[Path]:
    return [cache_folder() / "spice" / name for name in CORENLP_JARS]


def command(*arguments: str | Path, for_spice: bool = False) -> list[str]:
    java = _find(for_spice)
    if java is None:
        raise JavaError(what_is_missing(for_spice))
    return [java, *_NEUTRAL, *map(str, arguments)]


def run(command: Sequence[str], name: str, text: str = "") -> str:
    finished = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if finished.returncode:
        said = finished.stderr.decode(errors="replace").strip()[-1000:]
        raise JavaError(f"{name} failed with exit code {finished.returncode}: {said}")
    return finished.stdout.decode()


def what_is_missing(for_spice: bool) -> str | None:
    """What the user must install, with the commands that do it."""
    needs = []
    if _find(for_spice) is None:
        prefix = shlex.quote(str(cache_folder() / "java"))
        install = f"conda create -y -p {prefix} -c conda-forge openjdk=11"
        needs.append(f"{'Java 8 to 14' if for_spice else 'Java'} (`{install}`)")
    if for_spice and not all(jar.exists() for jar in corenlp_jars()):
        needs.append("CoreNLP 3.6.0 (`vqalab data fetch spice`)")
    return f"needs {' and '.join(needs)}" if needs else None


def _find(for_spice: bool) -> str | None:
    fitting = (
        java
        for java in _installed()
        if (version := _version(java)) and (not for_spice or version in _SPICE_JAVAS)
    )
    return next(fitting, None)


def _installed() -> Iterator[str]:
    homes = [home for home in (os.environ.get("JAVA_HOME"), cache_folder() / "java") if home]
    for folder in (None, *(Path(home) / "bin" for home in homes)):
        if java := shutil.which("java", path=folder):
            yield java


@cache
def _version(java: str) -> int | None:
    """None for a stub that only offers to install Java, as macOS has."""
    said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    found = re.search(r'version "(?:1\.)?(\d+)', said)
    return int(found[1]) if found else None
