"""Find the files of a dataset in the Hugging Face hub's layout, with `datasets` as the guide."""

import os
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from vqalab.data.tables.files import Files, rename_splits
from vqalab.data.tables.options import TableOptions
from vqalab.data.tables.records import SUFFIXES
from vqalab.data.tables.splits import split_in
from vqalab.errors import InputError, first_line, shortened
from vqalab.settings import cache_folder
from vqalab.store.files import File
from vqalab.store.keys import key_of
from vqalab.store.pretrained import hub_client

_CARD, _COMMIT = "README.md", ".commit"


def find_hub_files(path: Path | str, options: TableOptions) -> tuple[Path, Files]:
    """Return the folder and tables of a local dataset, or download `owner/name[@revision]`."""
    hub_client()  # This sets up the client, which `datasets` uses too.
    if isinstance(path, Path):
        folder, names = path, _find_data_files(path, options, path)
    else:
        repository, _, revision = path.partition("@")
        try:
            listing = _fetch_listing(repository, revision or "main")
            names = _find_data_files(listing, options, path)
            folder = _download_all(repository, (listing / _COMMIT).read_text(), names)
        except InputError:
            raise
        except Exception as error:  # The hub's client raises several unrelated kinds.
            raise InputError(
                f"'{shortened(path)}' is not a folder here, nor a dataset that the hub gives "
                f"({first_line(error)})"
            ) from None
    tables = {
        split: {name: File(str(folder / name)) for name in paths if name.lower().endswith(SUFFIXES)}
        for split, paths in names.items()
    }
    if empty := [split for split in tables if not tables[split]]:
        raise InputError(f"{path}: split {empty[0]} has no file that ends in {', '.join(SUFFIXES)}")
    return folder, tables


def _find_data_files(folder: Path, options: TableOptions, source: object) -> Files:
    """Return the files by split, and then by their paths in the folder."""
    found: dict[str, list[Any]] = defaultdict(list)
    # `save_to_disk` writes a state.json for each split, in a layout that the loader does not take.
    if states := sorted(folder.glob("*/state.json")) or sorted(folder.glob("state.json")):
        for state in states:
            split = "" if state.parent == folder else state.parent.name
            found[split] = sorted(state.parent.glob("*.arrow"))
    else:
        for split, paths in _load_builder(folder, options.config, source).config.data_files.items():
            for file in paths:
                # Without a card, the library would pool dev and validation.
                is_dev = split_in(Path(file).name) == "dev" and not (folder / _CARD).exists()
                found["dev" if is_dev else str(split)].append(file)
    by_split = {
        split: {os.path.relpath(file, folder): File(str(file)) for file in paths}
        for split, paths in found.items()
    }
    return rename_splits(by_split, options.splits, source)


def _load_builder(folder: Path, config: str | None, source: object) -> Any:
    """Return the library's builder for a folder. The library refuses loading scripts."""
    import datasets

    try:
        with tempfile.TemporaryDirectory() as cache:
            return datasets.load_dataset_builder(str(folder), config, cache_dir=cache)
    except Exception as error:  # The library raises many unrelated kinds.
        cause = first_line(error).replace(str(folder), str(source))
        if "Config name is missing" in cause:
            configs = datasets.get_dataset_config_names(str(folder))
            cause = f"choose with `config` among {', '.join(configs[:40])}"
        raise InputError(f"{source}: {cause}") from None


def _fetch_listing(repository: str, revision: str) -> Path:
    """Return a folder with the dataset's card, and an empty stand-in for each of its other files.

    It is cached, so that the hub is asked once. `datasets` resolves it as a local folder, and so
    calls no download counter or dataset viewer of the hub.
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


def _download_all(repository: str, commit: str, names: Files) -> Path:
    """Download every split's files, and return the folder that holds them."""
    paths = [name for files in names.values() for name in files]
    downloads = [_download(repository, commit, name) for name in paths]
    return downloads[0].parents[paths[0].count("/")]


def _download(repository: str, commit: str, name: str) -> Path:
    """Download one file. If it is cached under its commit, no connection is needed."""
    path = hub_client().hf_hub_download(repository, name, repo_type="dataset", revision=commit)
    return Path(path)
