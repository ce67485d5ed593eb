"""A study file as plain dictionaries whose every key and text remembers its line."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SequenceNode, YAMLError

from vqalab.errors import InputError
from vqalab.settings import Written, absolute
from vqalab.store.files import File

Document = dict[str, Any]

MAX_BYTES = 2**20
MAX_VALUES = 100_000
MAX_DEPTH = 20
# Keys under these are themselves dotted settings, so a path stops splitting there.
_DOTTED_BELOW = (("grid",), ("search", "space"), ("variants", "*"))


def read_document(file: Path, _children: Sequence[Path] = ()) -> Document:
    """The file's settings, laid over those of the study that it extends."""
    if file.is_file() and file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file}: a study file is at most {MAX_BYTES:,} bytes")
    own = _Parser(str(file), file.resolve().parent).parse(File(str(file)).read_text())
    if not isinstance(own, dict):
        raise InputError(
            f"{file}: a study file holds keys such as 'data:' and 'model:', and a deployment "
            "file 'models:'"
        )
    document: Document = {}
    if "extends" in own:
        place, name = place_of(own, ["extends"]), own.pop("extends")
        parent = absolute(name if isinstance(name, str) else str(name))
        if not parent.is_file():
            raise InputError(f"{place}: extends: {parent} is not a file")
        if parent in (chain := [*_children, file.resolve()]):
            raise InputError(f"{place}: extends: {parent} in turn extends this file")
        document = read_document(parent, chain)
        document.pop("name", None)  # or the child's report would overwrite its parent's
    return revised(document, own)


def revised(study: Document, changes: Document) -> Document:
    """`overlaid`, except that a row can be removed, and takes along what was about it."""
    for block in ("ensembles", "variants"):
        for name in list(rows) if isinstance(rows := study.get(block), dict) else ():
            if changes.get(key := f"{block}.{name}", ()) is None:
                changes = _without(changes, key)
                study = _with_only(study, _without(study.get("variants"), name), name)
    if isinstance(kept := changes.get("variants", ()), dict | None):
        study = _with_only(_without(study, "published"), kept)
    return overlaid(study, changes)


def _with_only(study: Document, variants: Any, removed: str | None = None) -> Document:
    """With these variants, and the ensembles and published scores that are left a meaning."""
    study, gone = study | {"variants": variants}, [removed]
    if isinstance(ensembles := study.get("ensembles"), dict):
        if removed not in ensembles:
            gone += [name for name, own in ensembles.items() if not _fits(own, variants or {})]
        study["ensembles"] = _without(ensembles, *gone)
    published = study.get("published")
    if isinstance(published, dict) and isinstance(scores := published.get("scores"), dict):
        left = {dataset: _without(own, *gone) for dataset, own in scores.items()}
        study["published"] = published | {"scores": left}
    return study


def _without(block: Any, *keys: str | None) -> Any:
    if not isinstance(block, dict):
        return block
    return {key: value for key, value in block.items() if key not in keys}


def _fits(ensemble: Any, variants: Document) -> bool:
    members = ensemble.get("members") if isinstance(ensemble, dict) else None
    return not isinstance(members, list) or all(str(name) in variants for name in members)


def parse_override(text: str) -> Document:
    """`key=value` from the command line. The value is YAML."""
    key, equals, value = text.partition("=")
    place = f"--set {text}"
    if not equals or not key.strip():
        raise InputError(f"{place}: expected key=value, such as train.epochs=5")
    parsed = _Parser(place, Path.cwd(), with_lines=False).parse(value)
    return {Written.at(key.strip(), place, Path.cwd()): parsed}


def overlaid(document: Document, changes: Document) -> Document:
    """A dotted key changes one value; a mapping replaces its whole block."""
    # Whole blocks go first, so that `train.lr` is not lost when it stands above `train`.
    for key in sorted(changes, key=lambda key: key.count(".")):
        document = _assigned(document, _path(key), changes[key], ())
    return document


def has(document: Any, key: str) -> bool:
    for name in key.split("."):
        if not isinstance(document, dict) or name not in document:
            return False
        document = document[name]
    return True


def place_of(document: Any, path: Sequence[str | int]) -> str | None:
    """Where the deepest existing key of `path` was written."""
    place = None
    for step in path:
        if not isinstance(document, dict) or step not in document:
            break
        place = getattr(next(key for key in document if key == step), "place", place)
        document = document[step]
    return place


def texts_in(value: Any) -> Iterator[Written]:
    """Every text among the values."""
    if isinstance(value, Written):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, str) else value


def _path(key: str) -> list[str]:
    if not isinstance(key, Written):
        return key.split(".")
    return [Written.at(name, key.place, key.folder) for name in key.split(".")]


def _keeps_dots(above: tuple[str, ...]) -> bool:
    return above in _DOTTED_BELOW or (*above[:-1], "*") in _DOTTED_BELOW


def _assigned(block: Any, path: list[str], value: Any, above: tuple[str, ...]) -> Any:
    if isinstance(block, list) and all(isinstance(entry, dict) for entry in block):
        return [_assigned(entry, path, value, above) for entry in block]  # a sweep's entries
    block = block if isinstance(block, dict) else {}
    key, *rest = path
    if rest and _keeps_dots(above):
        joined = ".".join(path)
        key, rest = (
            Written.at(joined, key.place, key.folder) if isinstance(key, Written) else joined,
            [],
        )
    if rest:
        return block | {key: _assigned(block.get(key), rest, value, (*above, key))}
    if isinstance(value, dict):
        value = _expanded(value, (*above, key))
    # The key keeps its position, which orders the variants, but takes the new place.
    return {key if name == key else name: item for name, item in block.items()} | {key: value}


def _expanded(block: Document, above: tuple[str, ...]) -> Document:
    """`block` with its dotted keys turned into nested ones."""
    if _keeps_dots(above):
        return block
    result: Document = {}
    for key in sorted(block, key=lambda key: key.count(".")):
        result = _assigned(result, _path(key), block[key], above)
    return result


class _Parser:
    """YAML 1.2, in which `1e-4` is a number and `no` a string."""

    def __init__(self, source: str, folder: Path, *, with_lines: bool = True) -> None:
        self.source, self.folder, self.with_lines = source, folder, with_lines
        self.yaml = YAML(typ="safe", pure=True)
        self.values = 0

    def parse(self, text: str) -> Any:
        try:
            root = self.yaml.compose(text)
            return None if root is None else self._value(root, 0)
        except YAMLError as error:
            problem = getattr(error, "problem", None) or str(error).splitlines()[0]
            if "'\\t'" in problem:
                problem = "a tab; indent with spaces"
            place = self._place(getattr(error, "problem_mark", None))
            raise InputError(f"{place}: not valid YAML: {problem}") from None
        except RecursionError:
            raise InputError(f"{self.source}: nested more than {MAX_DEPTH} deep") from None

    def _place(self, mark: Any) -> str:
        return f"{self.source}, line {mark.line + 1}" if mark and self.with_lines else self.source

    def _value(self, node: Node, depth: int) -> Any:
        place = self._place(node.start_mark)
        self.values += 1
        if depth > MAX_DEPTH or self.values > MAX_VALUES:
            raise InputError(f"{place}: more than {MAX_DEPTH} levels or {MAX_VALUES:,} values")
        if isinstance(node, MappingNode):
            return dict(self._entries(node, depth))
        if isinstance(node, SequenceNode):
            return [self._value(item, depth + 1) for item in node.value]
        if str(node.tag).endswith((":str", ":timestamp")):
            return Written.at(node.value, place, self.folder)
        try:
            return self.yaml.constructor.construct_object(node)
        except (ValueError, KeyError):
            raise InputError(f"{place}: cannot read {node.value[:40]!r}") from None

    def _entries(self, node: MappingNode, depth: int) -> Iterator[tuple[str, Any]]:
        seen, own = set(), []
        for key, value in node.value:
            place = self._place(key.start_mark)
            if not isinstance(key.value, str):
                raise InputError(f"{place}: a key must be a word")
            if key.value in seen:
                raise InputError(f"{place}: '{key.value}' is given twice")
            seen.add(key.value)
            parsed = self._value(value, depth + 1)
            if key.value == "<<" and isinstance(parsed, dict):
                yield from parsed.items()
            else:
                own.append((Written.at(key.value, place, self.folder), parsed))
        yield from own
