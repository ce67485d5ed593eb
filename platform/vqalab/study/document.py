"""A study file as nested dictionaries, and the rules for changing them.

`extends`, `--set`, variants, the grid and searches all change a document in the same way: see
`overlay`. No function here modifies its arguments.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from vqalab.errors import InputError
from vqalab.settings import LocatedText, absolute
from vqalab.store.files import File
from vqalab.study.parser import YamlParser

Document = dict[str, Any]
"""Settings that are not checked yet. Keys and texts are `LocatedText`, and so know their line."""

MAX_BYTES = 2**20
_AFTER_KEY = re.compile(r"[:\s].*", re.DOTALL)
# The keys in these blocks name other settings or methods, and are not split at their dots.
_DOTTED_BLOCKS = (("grid",), ("search", "space"), ("variants", "*"), ("published", "scores", "*"))


def read_document(file: Path, _extended_by: Sequence[Path] = ()) -> Document:
    """Return the file's settings, laid over those of the study that it extends."""
    if file.is_file() and file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file}: a study file is at most {MAX_BYTES:,} bytes")
    settings = YamlParser(str(file), file.resolve().parent).parse(File(str(file)).read_text())
    if not isinstance(settings, dict):
        raise InputError(
            f"{file}: a study file holds keys such as 'data:' and 'model:', and a deployment "
            "file 'models:'"
        )
    return with_parent(settings, [*_extended_by, file.resolve()])


def with_parent(settings: Document, _children: Sequence[Path] = ()) -> Document:
    """Return a study's own settings, laid over those of the study that it extends, if any."""
    inherited: Document = {}
    if "extends" in settings:
        place, name = place_of(settings, ["extends"]), settings["extends"]
        parent = absolute(name if isinstance(name, str) else str(name))
        if not parent.is_file():
            raise InputError(f"{place}: extends: {parent} is not a file")
        if parent in _children:
            raise InputError(f"{place}: extends: {parent} in turn extends this file")
        # With its parent's name, the child would overwrite its parent's report.
        inherited = _without(read_document(parent, _children), "name")
    return _change_study(inherited, _without(settings, "extends"))


def apply_option(study: Document, option: str) -> Document:
    """Return the study as changed by one `--set key=value`, whose value is YAML."""
    key, equals, text = option.partition("=")
    key = key.strip()
    # Errors end up in logs, and the value may be a secret that was put in the wrong place.
    place = f"--set {_AFTER_KEY.sub('…', key)}".rstrip()
    if not equals or not key or "://" in key:
        raise InputError(f"{place}: expected key=value, such as train.epochs=5")
    value = YamlParser(place, Path.cwd(), with_lines=False).parse(text)
    study = _change_study(study, {LocatedText.at(key, place, Path.cwd()): value})
    # The option fixes its setting, so the grid and the search must no longer vary it.
    if key in block_at(study, "grid"):
        study["grid"] = _without(study["grid"], key)
    if key in block_at(study, "search", "space"):
        space = _without(study["search"]["space"], key)
        study["search"] = study["search"] | {"space": space} if space else None
    return study


def overlay(document: Document, changes: Document, _path: tuple[str, ...] = ()) -> Document:
    """Return `document` with `changes`, whose dotted keys become nested ones.

    A dotted key, as in `{"train.lr": 0.1}`, changes one value. A mapping, as in
    `{"train": {"lr": 0.1}}`, replaces the whole block.
    """
    # Whole blocks go first, so that `train.lr` is not lost when it is written above `train`.
    for key in sorted(changes, key=lambda key: key.count(".")):
        document = _assign(document, key, changes[key], _path)
    return document


def block_at(document: Any, *path: str) -> Document:
    """Return the mapping at `path`, or an empty one if there is none."""
    if not isinstance(document, dict):
        return {}
    return block_at(document.get(path[0]), *path[1:]) if path else document


def has_key(document: Document, key: str) -> bool:
    """Whether the document gives a value for the dotted `key`."""
    *path, name = key.split(".")
    return name in block_at(document, *path)


def is_within(key: str, others: Iterable[str]) -> bool:
    """Whether the dotted `key` is one of `others`, or lies inside one of them."""
    return any(f"{key}.".startswith(f"{other}.") for other in others)


def place_of(document: Any, path: Sequence[str | int]) -> str | None:
    """Return where the deepest existing key of `path` was written, such as `a.yaml, line 3`."""
    place = None
    for step in path:
        if not isinstance(document, dict) or step not in document:
            break
        written_key = next(key for key in document if key == step)
        place = getattr(written_key, "place", place)
        document = document[step]
    return place


def texts_in(value: Any) -> Iterator[LocatedText]:
    """Yield every text among the nested values, leaving out the keys."""
    if isinstance(value, LocatedText):
        yield value
    elif isinstance(value, dict):
        yield from texts_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item)


def plain(value: Any) -> Any:
    """Return a copy with an ordinary string in place of every `LocatedText`."""
    return json.loads(json.dumps(value))


def _assign(block: Any, key: str, value: Any, path: tuple[str, ...]) -> Any:
    """Return `block`, which lies at `path` in its document, with the dotted `key` set."""
    if isinstance(block, list) and all(isinstance(entry, dict) for entry in block):
        # A decoding sweep is a list of blocks, and the change applies to all of them.
        return [_assign(entry, key, value, path) for entry in block]
    if not isinstance(block, dict):
        block = {}
    if "." in key and not _has_dotted_keys(path):
        name, rest = _split_at_first_dot(key)
        return block | {name: _assign(block.get(name), rest, value, (*path, name))}
    if isinstance(value, dict) and not _has_dotted_keys((*path, key)):
        value = overlay({}, value, (*path, key))
    # The new key knows the new line. It takes the old key's position, which orders the variants.
    return {key if name == key else name: item for name, item in block.items()} | {key: value}


def _split_at_first_dot(key: str) -> Sequence[str]:
    halves = key.split(".", 1)
    if isinstance(key, LocatedText):
        return [LocatedText.at(half, key.place, key.folder) for half in halves]
    return halves


def _has_dotted_keys(path: tuple[str, ...]) -> bool:
    return path in _DOTTED_BLOCKS or (*path[:-1], "*") in _DOTTED_BLOCKS


def _change_study(study: Document, changes: Document) -> Document:
    """Overlay `changes` on a whole study, and drop whatever refers to a row that they remove.

    `variants.NAME: null` and `ensembles.NAME: null` remove one row. A new `variants` block
    replaces all the variants, so no published score applies any more.
    """
    for block in ("ensembles", "variants"):
        for name in block_at(study, block):
            key = f"{block}.{name}"
            if key in changes and changes[key] is None:
                changes = _without(changes, key)
                study = _replace_variants(study, _without(study.get("variants"), name), name)
    if "variants" in changes and isinstance(changes["variants"], dict | None):
        study = _replace_variants(_without(study, "published"), changes["variants"])
    return overlay(study, changes)


def _replace_variants(study: Document, variants: Any, removed_row: str | None = None) -> Document:
    """Set the variants. Drop the ensembles that lose a member, and lost rows' published scores."""
    study = study | {"variants": variants}
    lost = [removed_row]
    if ensembles := block_at(study, "ensembles"):
        if removed_row not in ensembles:
            lost += [name for name in ensembles if _lacks_member(ensembles[name], variants or {})]
        study["ensembles"] = _without(ensembles, *lost)
    if scores := block_at(study, "published", "scores"):
        kept = {dataset: _without(by_row, *lost) for dataset, by_row in scores.items()}
        study["published"] = study["published"] | {"scores": kept}
    return study


def _lacks_member(ensemble: Any, variants: Document) -> bool:
    members = block_at(ensemble).get("members")
    return isinstance(members, list) and any(str(name) not in variants for name in members)


def _without(block: Any, *keys: str | None) -> Any:
    """Return the mapping without `keys`. Anything else is left for validation to refuse."""
    if not isinstance(block, dict):
        return block
    return {key: value for key, value in block.items() if key not in keys}
