"""Zipping a pack, and unpacking one that anybody may have made. Unpacking runs nothing."""

import hashlib
import json
import lzma
import shutil
import stat
import tempfile
import zlib
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from vqalab.errors import InputError, first_line, shortened
from vqalab.packs.study_files import README, REQUIREMENTS, SETTINGS, STUDY
from vqalab.store.paths import replacing

RESULTS, REPORT = "results", "report"
_INDEX, _FORMAT = "pack.json", 1
_MAX_INDEX_BYTES, _MAX_NAME = 2**27, 1000
_MAX_EXPANSION, _ALWAYS_UNPACKED_BYTES = 100, 200 * 10**6
_COMPILED = (".pyc", ".pyd", ".pth", ".so")
_DAMAGED = (BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, UnicodeError)


def write_archive(folder: Path, file: Path) -> None:
    """Zip a folder with an index of its files' hashes. No file keeps its time or its owner."""
    files = {p.relative_to(folder).as_posix(): p for p in sorted(folder.rglob("*")) if p.is_file()}
    refused = [name for name in files if not _belongs_in_pack(name)]
    InputError.raise_for([f"a pack cannot hold a file named {name!r}" for name in refused])
    hashes = {name: _sha_256(path) for name, path in files.items()}
    index = {"format": _FORMAT, "vqalab": version("vqalab"), "files": hashes}
    (folder / _INDEX).write_text(json.dumps(index, indent=1), encoding="utf-8")
    with replacing(file) as partial, ZipFile(partial, "w") as archive:
        for name in (_INDEX, *files):
            entry = ZipInfo(name)
            entry.compress_type, entry.external_attr = ZIP_DEFLATED, (stat.S_IFREG | 0o644) << 16
            entry.file_size = (folder / name).stat().st_size
            with (folder / name).open("rb") as source, archive.open(entry, "w") as target:
                shutil.copyfileobj(source, target)


def unpack_archive(file: Path, folder: Path) -> dict[str, Any]:
    """Write a pack's files into a new folder, all or none, and return its release and its code."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder}: already exists; unpack into a new or empty folder")
    if not file.is_file():
        raise InputError(f"{file}: no such file")
    try:
        with ZipFile(file) as archive:
            index = _read_index(archive)
            entries = _checked_entries(archive, index["files"], file.stat().st_size)
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=folder.parent) as partial:
                for entry in entries:
                    _extract(archive, entry, Path(partial), index["files"].get(entry.filename))
                folder.mkdir(exist_ok=True)
                for child in list(Path(partial).iterdir()):
                    shutil.move(child, folder)
    except _DAMAGED as error:
        raise InputError(f"{file}: damaged, or not a zip ({first_line(error)})") from None
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    code = sorted(name for name in index["files"] if name.lower().endswith(".py"))
    return {"folder": str(folder), "vqalab": index["vqalab"], "code": code}


def _read_index(archive: ZipFile) -> dict[str, Any]:
    try:
        with archive.open(_INDEX) as stream:
            index = json.loads(stream.read(_MAX_INDEX_BYTES))
        format, files, release = index["format"], index["files"], index["vqalab"]
    except (KeyError, ValueError, TypeError, RecursionError):
        raise InputError("not a zip that `vqalab pack` wrote") from None
    if format != _FORMAT:
        raise InputError(f"this vqalab reads packs of format {_FORMAT} only; upgrade it")
    if not (isinstance(files, dict) and isinstance(release, str) and release.isprintable()):
        raise InputError(f"its {_INDEX} is damaged")
    return index


def _checked_entries(archive: ZipFile, listed: dict[str, Any], packed_bytes: int) -> list[ZipInfo]:
    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    for entry in entries:
        if stat.S_ISLNK(entry.external_attr >> 16) or not _belongs_in_pack(entry.filename):
            raise InputError(f"no pack holds a link or a file like {shortened(entry.filename)!r}")
    names = sorted(entry.filename for entry in entries)
    if names != sorted([_INDEX, *listed]):
        raise InputError(f"its files are not those that its {_INDEX} lists")
    if {str(parent) for name in names for parent in PurePosixPath(name).parents} & set(names):
        raise InputError("it uses one name for a file and for a folder")
    # `zipfile` unpacks no more than an entry's declared size.
    size = sum(entry.file_size for entry in entries)
    if size > max(_ALWAYS_UNPACKED_BYTES, _MAX_EXPANSION * packed_bytes):
        raise InputError(f"it would expand to {size // 10**6:,} MB, far more than a pack does")
    return entries


def _belongs_in_pack(name: str) -> bool:
    """Whether a name stays inside the folder, and hides no code that a reader could not see."""
    parts = name.split("/")
    if not name.isprintable() or len(name) > _MAX_NAME or {"\\", ":"} & set(name):
        return False
    if any(not part or part.startswith(".") for part in parts) or name.lower().endswith(_COMPILED):
        return False
    is_fixed = name in (_INDEX, README, REQUIREMENTS, SETTINGS, STUDY)
    return is_fixed or name.endswith(".py") or (len(parts) > 1 and parts[0] in (RESULTS, REPORT))


def _extract(archive: ZipFile, entry: ZipInfo, folder: Path, sha_256: object) -> None:
    (file := folder / entry.filename).parent.mkdir(parents=True, exist_ok=True)
    with archive.open(entry) as source, file.open("xb") as target:
        shutil.copyfileobj(source, target)
    if entry.filename != _INDEX and _sha_256(file) != sha_256:
        raise InputError(f"{entry.filename} has changed since it was packed")


def _sha_256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
