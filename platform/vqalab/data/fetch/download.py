"""Resumable downloads, and taking named files out of archives."""

import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import IO

import requests
from rich.console import Console
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from vqalab.data.fetch.catalog import CATALOG, VCR_BY_HAND, Download
from vqalab.errors import InputError, nearest_hint
from vqalab.settings import absolute, cache_folder
from vqalab.store.paths import replacing

MAX_UNPACKED_BYTES = 4 * 2**30
_CHUNK_BYTES = 2**16
_TIMEOUT_SECONDS = 60
_ATTEMPTS = 3


def fetch(name: str, folder: str | Path | None = None, mirror: str | None = None) -> list[Path]:
    """Download what `folder` lacks of the catalogue entry `name`, and return all of its files."""
    if name == "vcr":
        raise InputError(VCR_BY_HAND)
    if name not in CATALOG:
        raise InputError(f"unknown download '{name}'; {nearest_hint(name, CATALOG)}")
    target = _target_folder(name, folder)
    target.mkdir(parents=True, exist_ok=True)
    columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
    files = []
    with Progress(*columns, console=Console(stderr=True)) as progress:
        for download in CATALOG[name]:
            if mirror:
                download = replace(download, url=f"{mirror.rstrip('/')}/{download.name}")
            wanted = [target / file for file in download.unpack or [download.name]]
            if not all(file.exists() for file in wanted):
                try:
                    _download_and_unpack(download, target, progress)
                except OSError as error:
                    raise OSError(f"{error}{_advice_on_failure(name)}") from None
            files += wanted
    return files


def _advice_on_failure(name: str) -> str:
    if not name.startswith("vqa-cp"):
        return ""
    vqa = name.replace("-cp", "")
    return (
        "\nThe host of VQA-CP's files has been reported down since 2024. An equivalent split, "
        f"though not the published one, can be made from VQA: `vqalab data fetch {vqa}`, then "
        f"`vqalab data split data/{name} --format {vqa} --path data/{vqa}`"
    )


def _target_folder(name: str, folder: str | Path | None) -> Path:
    if name == "spice":
        if folder is not None:
            raise InputError("SPICE's files go into vqalab's cache; set VQALAB_CACHE to move that")
        return cache_folder() / "spice"
    default = name.removesuffix("-test2015").removesuffix("-test2017")
    return absolute(folder if folder is not None else Path("data") / default)


def _download_and_unpack(download: Download, folder: Path, progress: Progress) -> None:
    """Download a file unless it is there, and unpack it. An archive saved by hand is kept."""
    file = folder / download.name
    was_there = file.exists()
    if not was_there:
        _transfer_with_retries(download.url, file, progress)
    if download.unpack:
        _unpack(file, download.unpack)
        if not was_there:
            file.unlink()


def _transfer_with_retries(url: str, file: Path, progress: Progress) -> None:
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            _transfer(url, file, progress)
            return
        except requests.HTTPError as error:
            raise OSError(f"{error}; try --mirror, or save the file by hand as {file}") from None
        except requests.RequestException as error:
            if not attempts_left:
                raise OSError(f"{url}: {error}; the same command continues it") from None


def _transfer(url: str, file: Path, progress: Progress) -> None:
    """Download into a `.part` file, continuing an earlier one, and rename it when complete."""
    partial, version = (file.with_name(f"{file.name}.{end}") for end in ("part", "part-version"))
    headers = {"Accept-Encoding": "identity"}
    if partial.exists() and partial.stat().st_size and version.exists() and version.read_text():
        # Ask again for the last byte that we have, so that a complete file's range is valid too.
        # If-Range makes the server start over if its file has changed since.
        os.truncate(partial, partial.stat().st_size - 1)
        headers |= {"Range": f"bytes={partial.stat().st_size}-", "If-Range": version.read_text()}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as reply:
        reply.raise_for_status()
        if reply.headers.get("Content-Type", "").startswith("text/html"):
            raise OSError(f"{url} gave a web page; save the file from a browser as {file}")
        resumed = reply.status_code == HTTPStatus.PARTIAL_CONTENT
        with partial.open("ab" if resumed else "wb") as stream:
            version.write_text(reply.headers.get("ETag") or reply.headers.get("Last-Modified", ""))
            remaining = reply.headers.get("Content-Length")
            total = stream.tell() + int(remaining) if remaining else None
            bar = progress.add_task(file.name, total=total, completed=stream.tell())
            for chunk in reply.iter_content(_CHUNK_BYTES):
                progress.advance(bar, stream.write(chunk))
    partial.rename(file)
    version.unlink()


def _unpack(archive: Path, names: Sequence[str]) -> None:
    """Extract the files `names` beside the archive.

    Only regular files with these names are written, so no entry can choose its path.
    """
    remaining = set(names)
    try:
        for name, size, stream in _archive_files(archive):
            if (name := PurePosixPath(name).name) in remaining:
                if size > MAX_UNPACKED_BYTES:
                    raise InputError(f"{archive}: {name} is over {MAX_UNPACKED_BYTES:,} bytes")
                with replacing(archive.with_name(name)) as partial, partial.open("wb") as copy:
                    shutil.copyfileobj(stream, copy)
                remaining.remove(name)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise InputError(f"{archive} is damaged ({error}); delete it and fetch again") from None
    if remaining:
        raise InputError(f"{archive} has no file named {', '.join(sorted(remaining))}")


def _archive_files(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Yield the name, size and content of each regular file in a zip or tar archive."""
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    with zipped.open(info) as stream:
                        yield info.filename, info.file_size, stream
        return
    with tarfile.open(archive) as tarred:
        for member in tarred:
            if member.isfile() and (content := tarred.extractfile(member)):
                yield member.name, member.size, content
