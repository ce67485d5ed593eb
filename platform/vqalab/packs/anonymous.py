"""Keeping the paths and the name of the author's machine out of a pack."""

import json
import re
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from vqalab.data.tables.files import fixed_part
from vqalab.store.keys import key_of

NOWHERE = "/vqalab-pack"
"""Stored records need absolute paths. In a pack they lie below this folder, which no one has."""
_BEFORE, _AFTER = r"(?<![\w./~<:-])", r"(?![\w-]|\.\w)"
# A folder's name may hold spaces and apostrophes, but a slash after one starts another path.
_FOLDERS = r"/(?:[^/\n:\"]*[^/\s:'\"(]/)+"
_ADDRESS = r"\b\d{1,3}(?:\.\d{1,3}){3}\b"
# Public APIs use https, so this is taken for a server of the author's own.
_OWN_SERVER = r"http://(?!localhost\b|127\.|\[::1])[\w.-]+"
_PATH_COLUMNS = ("record", "image")


class Anonymiser:
    """Gives the study's inputs places in the pack's `data/`, and rewrites texts to match.

    Attributes:
        places: Each input's path in the pack, by its path here.
    """

    def __init__(self, inputs: Iterable[Path], workspace: str, study_folder: Path) -> None:
        inputs = sorted(set(inputs))
        self._folders = _name_folders(inputs)
        known = {str(folder): f"{NOWHERE}/{name}" for folder, name in self._folders.items()}
        self._known = known | {workspace: f"{NOWHERE}/results"}
        self._pattern = re.compile(f"{_BEFORE}(?:({_any_of(self._known)}){_AFTER}|{_FOLDERS})")
        self._private = {*self._known, str(study_folder), str(Path.home())} - {"/"}
        self.places = {path: self.text(str(path)).removeprefix(f"{NOWHERE}/") for path in inputs}

    def text(self, text: str) -> str:
        """Replace the known folders by their places in the pack, and any other by a hash."""

        def replace(match: re.Match[str]) -> str:
            if match[0].startswith(f"{NOWHERE}/"):
                return match[0]
            return self._known[match[1]] if match[1] else f"{NOWHERE}/{key_of(match[0])[:8]}/"

        return self._pattern.sub(replace, text) if "/" in text else text

    def message(self, text: str) -> str:
        """Rewrite an error's message, which may also name a node."""
        return re.sub(f"{_host_pattern()}|{_ADDRESS}", "a node", self.text(text))

    def json(self, value: Any) -> Any:
        return map_texts(self.text, value)

    def table(self, table: pa.Table) -> pa.Table:
        """Rewrite the columns that say where a question or its image was read from."""
        for index, field in enumerate(table.schema):
            if field.name in _PATH_COLUMNS and pa.types.is_string(field.type):
                texts = [text and self.text(text) for text in table[index].to_pylist()]
                table = table.set_column(index, field, pa.array(texts, field.type))
        return table

    def leaks(self, folder: Path) -> Iterator[str]:
        """Name the files that still tell of this machine, as the user's code or texts may."""
        paths = f"{_BEFORE}(?:{_any_of([*self._private, str(folder)])}){_AFTER}"
        for file in sorted(file for file in folder.rglob("*") if file.is_file()):
            # Only the user's own words are searched for the host, which may be named "lab".
            hosts = {".py": [_host_pattern()], ".yaml": [_host_pattern(), _OWN_SERVER]}
            pattern = re.compile("|".join([paths, *hosts.get(file.suffix, ())]))
            if found := next(filter(None, map(pattern.search, self._texts_of(file))), None):
                yield f"{file.relative_to(folder)} would reveal {found[0]}"

    def _texts_of(self, file: Path) -> Iterator[str]:
        if file.suffix == ".parquet":
            for column in pq.read_table(file).columns:
                values = (
                    pc.list_flatten(column, recursive=True) if column.type.num_fields else column
                )
                if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
                    yield from values.filter(pc.match_substring(values, "/")).to_pylist()
        elif file.suffix == ".json":  # JSON may escape a path's letters.
            yield json.dumps(json.loads(file.read_bytes()), ensure_ascii=False)
        elif file.suffix not in (".png", ".pdf"):
            # An embedded picture's base64 holds every short path by chance.
            yield re.sub(r"[A-Za-z0-9+/]{400,}", "", file.read_text("utf-8", errors="replace"))


def map_texts(function: Callable[[str], str], value: Any) -> Any:
    """Return a JSON value with `function` applied to all of its texts and keys."""
    if isinstance(value, Mapping):
        return {function(key): map_texts(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_texts(function, item) for item in value]
    return function(value) if isinstance(value, str) else value


def _name_folders(inputs: Iterable[Path]) -> dict[Path, str]:
    """Name a folder in `data/` for each input, and for the files that share a folder here.

    A file keeps a folder around it, since a table's images are looked for beside it. That is named
    after the file, because its real name may be the author's.
    """
    places = list(map(fixed_part, inputs))
    folders = [p for p in places if p.is_dir() or not (p.suffix or p.exists())]
    names: dict[Path, str] = {}
    for place in places:
        if not any(folder in place.parents for folder in folders):
            folder, name = (place, place.name) if place in folders else (place.parent, place.stem)
            name = "home" if place == Path.home() else name
            if folder not in names:
                is_taken = f"data/{name}" in names.values()
                names[folder] = f"data/{name}-{len(names) + 1}" if is_taken else f"data/{name}"
    return names


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))


def _host_pattern() -> str:
    host = socket.gethostname()
    return rf"(?<![\w-])(?:{_any_of({host, host.partition('.')[0]})})(?![\w-])"
