"""A user's own modules: importing them afresh, and hashing their source."""

import ast
import contextlib
import hashlib
import importlib
import importlib.util
import site
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import ModuleType


def is_builtin(module: str) -> bool:
    return module.partition(".")[0] == "vqalab"


def import_fresh(name: str, folder: Path) -> ModuleType:
    """Import `name` as it is on disk now, looking in `folder` first.

    A module left over from before an edit would otherwise run under the new source's key.
    """
    importlib.invalidate_caches()
    with contextlib.ExitStack() as restore:
        sys.path.insert(0, str(folder))
        restore.callback(sys.path.remove, str(folder))
        if name in sys.modules:
            for stale, file in _own_files(name).items():
                sys.modules.pop(stale, None)
                # Bytecode is trusted by size and whole seconds, so a quick edit can slip past it.
                with contextlib.suppress(OSError):
                    Path(importlib.util.cache_from_source(str(file))).unlink()
        return importlib.import_module(name)


def own_modules(name: str) -> list[ModuleType]:
    """The module `name` and the user's other modules that it imports."""
    return [sys.modules[other] for other in _own_files(name) if other in sys.modules]


def source_files(name: str) -> dict[Path, Path]:
    """All that importing `name` needs of the user's files, by their paths below its root."""
    root, files, waiting = _root(name), dict[str, Path](), [name]
    while waiting:
        if (module := waiting.pop()) not in files:
            found = _own_files(module, root)
            files |= found
            waiting += [package for own in found if (package := own.rpartition(".")[0])]
    return {file.relative_to(root): file for file in files.values()}


def source_digest(name: str) -> str:
    return _source_digest(sys.modules[name])


@cache
def _source_digest(module: ModuleType) -> str:
    sources = [file.read_bytes() for _, file in sorted(_own_files(module.__name__).items())]
    return hashlib.sha256(b"\0".join(sources)).hexdigest()


def _root(name: str) -> Path:
    file = Path(sys.modules[name].__file__ or "")
    return file.parents[name.count(".") + (file.stem == "__init__")]


def _own_files(name: str, root: Path | None = None) -> dict[str, Path]:
    root = root or _root(name)
    # An installed package's neighbours are libraries, not the user's code.
    installed = str(root) in (*site.getsitepackages(), site.getusersitepackages())
    package = name.partition(".")[0]
    files: dict[str, Path] = {}
    waiting = [name]
    while waiting:
        module = waiting.pop()
        if module in files or is_builtin(module):
            continue
        if installed and module.partition(".")[0] != package:
            continue
        base = root.joinpath(*module.split("."))
        for candidate in (base / "__init__.py", base.with_suffix(".py")):
            if candidate.is_file():
                files[module] = candidate
                waiting += _imported_names(module, candidate)
                break
    return files


def _imported_names(module: str, file: Path) -> Iterator[str]:
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:  # importing it reports the line
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield source
            yield from (f"{source}.{alias.name}" for alias in node.names)
