"""A user's own modules: running them from their source, and hashing the bytes that ran."""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from vqalab.store.libraries import is_library


class Source(NamedTuple):
    file: Path
    content: bytes


class UserCode(NamedTuple):
    """What importing one of the user's modules involves of the user's own, by module name."""

    modules: dict[str, ModuleType]
    sources: dict[str, Source]
    """Also of the modules that only a function imports."""

    def files(self) -> dict[Path, bytes]:
        """By their paths below one folder from which all could be imported."""

        def path(name: str, file: Path) -> Path:
            return Path(*file.parts[-(name.count(".") + 1 + (file.stem == "__init__")) :])

        return {path(name, file): content for name, (file, content) in self.sources.items()}


# By object and not by name, since a process may hold several versions of one module.
_digests = WeakKeyDictionary[Any, str]()


def is_builtin(module: str) -> bool:
    return module.partition(".")[0] == "vqalab"


def import_fresh(name: str, folder: Path) -> UserCode:
    """Import `name` and its helpers as they are on disk now, looking in `folder` first.

    A module or bytecode left over from before an edit would otherwise run under the new key.
    """
    importlib.invalidate_caches()
    finder = _SourceFinder(name)
    earlier = {other: sys.modules.pop(other) for other in finder.imported_before()}
    sys.path.insert(0, str(folder))
    try:
        with finder.installed():
            importlib.import_module(name)
        modules = {other: sys.modules[other] for other in finder.ran if other in sys.modules}
        sources = finder.reached_from(finder.ran)
        # No import statement tells who uses these, so they count for all.
        unnamed = sources.keys() - finder.reached_from([name]).keys()
        for other, module in modules.items():
            digest = _digest(finder.reached_from([other, *unnamed]))
            _digests.update(dict.fromkeys(_defined_in(module, other), digest))
    finally:
        sys.path.remove(str(folder))
        # Their packages go too, since those would hand out the old modules as attributes.
        renewed = [f"{other}." for other in finder.reached_from(finder.ran)]
        for other in sorted(earlier):
            is_orphan = "." in other and other.rpartition(".")[0] not in sys.modules
            if not is_orphan and not any(dotted.startswith(f"{other}.") for dotted in renewed):
                sys.modules.setdefault(other, earlier[other])
    return UserCode({name: sys.modules[name]} | modules, sources)


@contextmanager
def running_from_source() -> Iterator[None]:
    """For a user's stage, whose functions may import helpers in a worker that outlives an edit."""
    finder = _SourceFinder()
    try:
        with finder.installed():
            yield
    finally:
        for name in (*finder.ran, *finder.namespaces):
            sys.modules.pop(name, None)
            package, _, member = name.rpartition(".")
            with suppress(KeyError, AttributeError):  # or `from package import` would find it
                delattr(sys.modules[package], member)


def source_digest(defined: Any) -> str:
    """Of the module that defines a class or a function, with the user's modules that it imports."""
    return _digests.get(defined) or _present_digest(sys.modules[defined.__module__])


@cache
def _present_digest(module: ModuleType) -> str:
    """For code that no study imported, such as a library's."""
    return _digest(_SourceFinder(module.__name__).reached_from([module.__name__]))


class _SourceFinder(MetaPathFinder):
    """Loads the user's modules without bytecode, and remembers the bytes that it ran."""

    def __init__(self, module: str = "") -> None:
        """`module`'s own package is the user's, even if it is installed."""
        self._package = module.partition(".")[0]
        self.ran: dict[str, Source] = {}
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
        specs = {
            name: inspect.getattr_static(m, "__spec__", None) for name, m in sys.modules.items()
        }
        return [name for name, spec in specs.items() if self._is_users(name, spec)]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = self._search(name, path)
        if spec and spec.has_location and self._is_users(name, spec):
            spec.loader = _SourceLoader(name, str(spec.origin), self.ran)
            return spec
        if spec and self._is_users(name, spec):
            self.namespaces.add(name)
        return None

    def reached_from(self, names: Iterable[str]) -> dict[str, Source]:
        """These modules, their packages, and the user's modules that they import in turn."""
        sources, seen, waiting = {}, set(), list(names)
        while waiting:
            if (name := waiting.pop()) and name not in seen:
                seen.add(name)
                waiting.append(name.rpartition(".")[0])
                if source := self.ran.get(name) or self._source(name):
                    sources[name] = source
                    waiting += _imported_names(name, source)
        return sources

    def _read(self, name: str) -> Source | None:
        spec = self._located(name)
        if spec and spec.has_location and self._is_users(name, spec):
            return Source(file := Path(str(spec.origin)), file.read_bytes())
        return None

    def _located(self, name: str) -> ModuleSpec | None:
        """Without importing its package."""
        if not (package := name.rpartition(".")[0]):
            return self._search(name, None)
        parent = self._located(package)
        if not (parent and parent.submodule_search_locations and self._is_users(package, parent)):
            return None
        folders = list(parent.submodule_search_locations)
        try:
            return PathFinder.find_spec(name, folders)
        except KeyError:  # Python describes a namespace only once its parent is imported
            spec = ModuleSpec(name, None, is_package=True)
            below = (Path(folder, name.rpartition(".")[2]) for folder in folders)
            spec.submodule_search_locations = [str(own) for own in below if own.is_dir()]
            return spec

    def _search(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        # Asking every finder also finds what pip has installed as editable.
        others = (finder for finder in sys.meta_path if not isinstance(finder, _SourceFinder))
        return next(filter(None, (finder.find_spec(name, path) for finder in others)), None)

    def _is_users(self, name: str, spec: ModuleSpec | None) -> bool:
        if not isinstance(spec, ModuleSpec) or is_builtin(name) or name == "__main__":
            return False
        package = name.partition(".")[0]
        if spec.has_location and str(spec.origin).endswith(".py"):
            place = str(spec.origin).removesuffix(f"{os.sep}__init__.py")
        elif spec.origin is None and spec.submodule_search_locations:
            place = next(iter(spec.submodule_search_locations))
        else:
            return False
        root = place.rsplit(os.sep, spec.name.count(".") + 1)[0]
        return package == self._package or not is_library(package, root)


class _SourceLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, ran: dict[str, Source]) -> None:
        super().__init__(name, path)
        self._ran = ran

    def get_code(self, name: str) -> CodeType:
        self._ran[name] = source = Source(Path(self.path), self.get_data(self.path))
        return compile(source.content, self.path, "exec", dont_inherit=True)

    def __reduce__(self) -> tuple[Any, ...]:  # modules go to workers with their loaders
        return SourceFileLoader, (self.name, self.path)


def _digest(sources: Mapping[str, Source]) -> str:
    return hashlib.sha256(b"\0".join(sources[name].content for name in sorted(sources))).hexdigest()


def _defined_in(scope: Any, module: str) -> Iterator[Any]:
    for name, value in list(vars(scope).items()):
        if (inspect.isclass(value) or inspect.isfunction(value)) and value.__module__ == module:
            yield value
            if inspect.isclass(value) and value.__name__ == name:
                yield from _defined_in(value, module)


def _imported_names(module: str, source: Source) -> Iterator[str]:
    package = module if source.file.stem == "__init__" else module.rpartition(".")[0]
    for node in _import_statements(source.content):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif package or not node.level:
            with suppress(ImportError):  # it reaches above its package
                origin = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                yield from (origin, *(f"{origin}.{alias.name}" for alias in node.names))


@cache
def _import_statements(content: bytes) -> list[ast.Import | ast.ImportFrom]:
    try:
        nodes = ast.walk(ast.parse(content))
    except SyntaxError:  # importing it reports the line
        return []
    return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
