"""A user's own modules: running them from their source, and hashing the bytes that ran.

A user's function or class enters keys by the source of its module and of the user's other modules
that it imports. Python may run a module or bytecode from before an edit, and would then store an
old result under a new key. So these modules are always compiled afresh from the bytes hashed.
"""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from vqalab.store.libraries import is_library


class SourceFile(NamedTuple):
    file: Path
    content: bytes


class UserCode(NamedTuple):
    """One of the user's modules, and those of the user's modules that it imports."""

    modules: dict[str, ModuleType]
    """The modules that importing it ran, by name."""
    sources: dict[str, SourceFile]
    """Their sources by name, and also those of modules that are imported only inside functions."""

    def files(self) -> dict[Path, bytes]:
        """Return the sources by their paths below one folder, from which all could be imported."""
        files = {}
        for name, (file, content) in self.sources.items():
            depth = name.count(".") + (2 if file.stem == "__init__" else 1)
            files[Path(*file.parts[-depth:])] = content
        return files


# This maps each class or function to its source's digest. It goes by object and not by name, since
# a process may hold several versions of one module.
_digests = WeakKeyDictionary[Any, str]()


def is_builtin(module: str) -> bool:
    """Whether the module of this name is part of vqalab."""
    return module.partition(".")[0] == "vqalab"


def import_fresh(name: str, folder: Path) -> UserCode:
    """Import the module `name` and its helpers as they are on disk now, trying `folder` first."""
    importlib.invalidate_caches()
    finder = _SourceFinder(name)
    earlier = {other: sys.modules.pop(other) for other in finder.imported_before()}
    sys.path.insert(0, str(folder))
    try:
        with finder.installed():
            importlib.import_module(name)
        modules = {other: sys.modules[other] for other in finder.ran if other in sys.modules}
        sources = finder.reached_from(finder.ran)
        # No import statement names these modules, as with importlib, so they count in every digest.
        dynamic = sources.keys() - finder.reached_from([name]).keys()
        for other, module in modules.items():
            digest = _digest(finder.reached_from([other, *dynamic]))
            _digests.update(dict.fromkeys(_definitions(module, other), digest))
    finally:
        sys.path.remove(str(folder))
        _restore_modules(earlier, renewed=finder.reached_from(finder.ran))
    return UserCode({name: sys.modules[name]} | modules, sources)


def _restore_modules(earlier: Mapping[str, ModuleType], renewed: Collection[str]) -> None:
    """Put earlier modules back in `sys.modules`, except those that were `renewed`.

    The packages of renewed modules stay out too, since they hold the old ones as attributes.
    """
    for name in sorted(earlier):
        is_orphan = "." in name and name.rpartition(".")[0] not in sys.modules
        if not is_orphan and not any(f"{new}.".startswith(f"{name}.") for new in renewed):
            sys.modules.setdefault(name, earlier[name])


@contextmanager
def running_from_source() -> Iterator[None]:
    """Load the user's modules from source during the block, and forget them afterwards.

    A user's stage may import helpers inside a function, in a worker that outlives an edit.
    """
    finder = _SourceFinder()
    try:
        with finder.installed():
            yield
    finally:
        for name in (*finder.ran, *finder.namespaces):
            sys.modules.pop(name, None)
            package, _, attribute = name.rpartition(".")
            # Otherwise `from package import module` would still find it.
            with suppress(KeyError, AttributeError):
                delattr(sys.modules[package], attribute)


@contextmanager
def importing_from(folder: Path, name: str) -> Iterator[None]:
    """Take the module `name` and its helpers from `folder` during the block, and only then.

    So a bundle runs its own copy, whichever versions this process or other bundles have imported.
    """
    importlib.invalidate_caches()
    finder = _SourceFinder(name)
    earlier = {other: sys.modules.pop(other) for other in finder.imported_before()}
    sys.path.insert(0, str(folder))
    try:
        with finder.installed():
            yield
    finally:
        sys.path.remove(str(folder))
        for other in (*finder.ran, *finder.namespaces):
            sys.modules.pop(other, None)
        sys.modules.update(earlier)


def source_digest(definition: Any) -> str:
    """Hash the module that defines a class or function, with the user's modules that it imports."""
    return _digests.get(definition) or _digest_on_disk(sys.modules[definition.__module__])


@cache
def _digest_on_disk(module: ModuleType) -> str:
    """Hash a module that no study imported, such as a library's, as it is on disk now."""
    return _digest(_SourceFinder(module.__name__).reached_from([module.__name__]))


class _SourceFinder(MetaPathFinder):
    """Loads the user's modules without bytecode, and remembers the bytes that it ran."""

    def __init__(self, module: str = "") -> None:
        """Count the package of `module` as the user's, even if it is installed like a library."""
        self._package = module.partition(".")[0]
        self.ran: dict[str, SourceFile] = {}
        """The source of each module that this finder has loaded, by name."""
        self.namespaces: set[str] = set()
        """The user's packages without an `__init__.py`, which hold on to their modules too."""
        self._source = cache(self._read)

    @contextmanager
    def installed(self) -> Iterator[None]:
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)

    def imported_before(self) -> list[str]:
        """Return the names of the user's modules that are already imported."""
        return [
            name
            for name, module in list(sys.modules.items())
            if self._is_users(name, inspect.getattr_static(module, "__spec__", None))
        ]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = self._search(name, path)
        if spec and self._is_users(name, spec):
            if spec.has_location:
                spec.loader = _SourceLoader(name, str(spec.origin), self.ran)
                return spec
            self.namespaces.add(name)
        return None

    def reached_from(self, names: Iterable[str]) -> dict[str, SourceFile]:
        """Return the sources of these modules, their packages, and the user's that they import."""
        sources, seen, waiting = {}, set(), list(names)
        while waiting:
            if (name := waiting.pop()) and name not in seen:
                seen.add(name)
                waiting.append(name.rpartition(".")[0])
                if source := self.ran.get(name) or self._source(name):
                    sources[name] = source
                    waiting += _imported_names(name, source)
        return sources

    def _read(self, name: str) -> SourceFile | None:
        spec = self._locate(name)
        if spec and spec.has_location and self._is_users(name, spec):
            return SourceFile(file := Path(str(spec.origin)), file.read_bytes())
        return None

    def _locate(self, name: str) -> ModuleSpec | None:
        """Find a module without importing its package, which `importlib.util.find_spec` would."""
        if not (package := name.rpartition(".")[0]):
            return self._search(name, None)
        parent = self._locate(package)
        if not (parent and parent.submodule_search_locations and self._is_users(package, parent)):
            return None
        folders = list(parent.submodule_search_locations)
        try:
            return PathFinder.find_spec(name, folders)
        except KeyError:  # Python describes a namespace package only once its parent is imported.
            spec = ModuleSpec(name, None, is_package=True)
            below = (Path(folder, name.rpartition(".")[2]) for folder in folders)
            spec.submodule_search_locations = [str(folder) for folder in below if folder.is_dir()]
            return spec

    def _search(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        # Asking every finder also finds what pip has installed as editable.
        others = (finder for finder in sys.meta_path if not isinstance(finder, _SourceFinder))
        return next(filter(None, (finder.find_spec(name, path) for finder in others)), None)

    def _is_users(self, name: str, spec: ModuleSpec | None) -> bool:
        """Whether a module is the user's Python source, and not vqalab's or a library's."""
        if not isinstance(spec, ModuleSpec) or is_builtin(name) or name == "__main__":
            return False
        package = name.partition(".")[0]
        if spec.has_location and str(spec.origin).endswith(".py"):
            path = str(spec.origin).removesuffix(f"{os.sep}__init__.py")
        elif spec.origin is None and spec.submodule_search_locations:
            path = next(iter(spec.submodule_search_locations))
        else:
            return False
        root = path.rsplit(os.sep, spec.name.count(".") + 1)[0]
        return package == self._package or not is_library(package, root)


class _SourceLoader(SourceFileLoader):
    """Compiles a module from its source, ignoring bytecode, and notes that source in `ran`."""

    def __init__(self, name: str, path: str, ran: dict[str, SourceFile]) -> None:
        super().__init__(name, path)
        self._ran = ran

    def get_code(self, name: str) -> CodeType:
        self._ran[name] = source = SourceFile(Path(self.path), self.get_data(self.path))
        return compile(source.content, self.path, "exec", dont_inherit=True)

    def __reduce__(self) -> tuple[Any, ...]:  # Modules are sent to workers with their loaders.
        return SourceFileLoader, (self.name, self.path)


def _digest(sources: Mapping[str, SourceFile]) -> str:
    return hashlib.sha256(b"\0".join(sources[name].content for name in sorted(sources))).hexdigest()


def _definitions(scope: Any, module: str) -> Iterator[Any]:
    """Yield the classes and functions that `module` defines in `scope`, and in its classes."""
    for name, value in list(vars(scope).items()):
        if (inspect.isclass(value) or inspect.isfunction(value)) and value.__module__ == module:
            yield value
            if inspect.isclass(value) and value.__name__ == name:
                yield from _definitions(value, module)


def _imported_names(module: str, source: SourceFile) -> Iterator[str]:
    """Yield every absolute name that a module's import statements may refer to as a module."""
    package = module if source.file.stem == "__init__" else module.rpartition(".")[0]
    for node in _import_statements(source.content):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif package or not node.level:
            relative = "." * node.level + (node.module or "")
            with suppress(ImportError):  # The import reaches above its package.
                origin = importlib.util.resolve_name(relative, package)
                yield from (origin, *(f"{origin}.{alias.name}" for alias in node.names))


@cache
def _import_statements(content: bytes) -> list[ast.Import | ast.ImportFrom]:
    try:
        nodes = ast.walk(ast.parse(content))
    except SyntaxError:  # Importing the module will report the line.
        return []
    return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
