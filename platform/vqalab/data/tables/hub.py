"""A dataset in the Hugging Face hub's layout. `datasets` says which files make up each split."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from vqalab.data.tables.files import Files, renamed
from vqalab.data.tables.options import TableOptions
from vqalab.data.tables.records import SUFFIXES
from vqalab.data.tables.splits import split_in
from vqalab.errors import InputError, shortened
from vqalab.settings import cache_folder
from vqalab.store.files import File
from vqalab.store.keys import key_of
from vqalab.store.pretrained import hub_client

_CARD, _COMMIT = "README.md", ".commit"


def find_hub_files(path: Path | str, options: TableOptions) -> tuple[Path, Files]:
    """Of a folder, or of `owner/name[@revision]`: the folder that holds them, and the tables."""
    hub_client()  # which `datasets` uses too
    if isinstance(path, Path):
        folder, names = path, _data_files(path, options, path)
    else:
        repository, _, revision = path.partition("@")
        try:
            listing = _listing(repository, revision or "main")
            names = _data_files(listing, options, path)
            folder = _downloaded(repository, (listing / _COMMIT).read_text(), names)
        except InputError:
            raise
        except Exception as error:  # the hub's client raises several unrelated kinds
            raise InputError(
                f"'{shortened(path)}' is not a folder here, nor a dataset that the hub gives "
                f"({_first_line(error)})"
            ) from None
    tables = {
        split: {name: File(str(folder / name)) for name in paths if name.lower().endswith(SUFFIXES)}
        for split, paths in names.items()
    }
    if empty := [split for split in tables if not tables[split]]:
        raise InputError(f"{path}: split {empty[0]} has no file that ends in {', '.join(SUFFIXES)}")
    return folder, tables


def _data_files(folder: Path, options: TableOptions, source: object) -> Files:
    """By split and by their paths in the folder. Scripts are refused by the library."""
    import datasets

    if saved := sorted(folder.glob("*/state.json")) or sorted(folder.glob("state.json")):
        # As `save_to_disk` writes it, which the library's loader does not take.
        found = {
            "" if state.parent == folder else state.parent.name: sorted(
                state.parent.glob("*.arrow")
            )
            for state in saved
        }
    else:
        try:
            with tempfile.TemporaryDirectory() as cache:
                builder = datasets.load_dataset_builder(
                    str(folder), options.config, cache_dir=cache
                )
        except Exception as error:  # it raises many kinds
            cause = _first_line(error).replace(str(folder), str(source))
            if "Config name is missing" in cause:
                configs = datasets.get_dataset_config_names(str(folder))
                cause = f"choose with `config` among {', '.join(configs[:40])}"
            raise InputError(f"{source}: {cause}") from None
        found = defaultdict(list)
        for split, paths in builder.config.data_files.items():
            for file in paths:
                # Without a card, the library would pool dev and validation.
                is_dev = split_in(Path(file).name) == "dev" and not (folder / _CARD).exists()
                found["dev" if is_dev else str(split)].append(file)
    by_split = {
        split: {os.path.relpath(file, folder): File(str(file)) for file in paths}
        for split, paths in found.items()
    }
    return by_split if "" in by_split else renamed(by_split, options.splits, source)


def _listing(repository: str, revision: str) -> Path:
    """The dataset's card and an empty file for each other one, kept so that the hub is asked once.

    The library then resolves it as a local folder, and so calls no counter or viewer of the hub.
    """
    folder = cache_folder() / "hub-datasets" / key_of([repository, revision])
    if not (folder / _COMMIT).exists():
        info = hub_client().dataset_info(repository, revision=revision)
        folder.mkdir(parents=True, exist_ok=True)
        for name in (sibling.rfilename for sibling in info.siblings or ()):
            if (file := (folder / name).resolve()).is_relative_to(folder):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.touch()
        if (folder / _CARD).exists():
            (folder / _CARD).write_bytes(_download(repository, str(info.sha), _CARD).read_bytes())
        (folder / _COMMIT).write_text(str(info.sha))
    return folder


def _downloaded(repository: str, commit: str, names: Mapping[str, Mapping[str, File]]) -> Path:
    files = {
        name: _download(repository, commit, name) for paths in names.values() for name in paths
    }
    name, file = next(iter(files.items()))
    return file.parents[name.count("/")]


def _download(repository: str, commit: str, name: str) -> Path:
    """A file that is cached under its commit needs no connection."""
    return Path(
        hub_client().hf_hub_download(repository, name, repo_type="dataset", revision=commit)
    )


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]
