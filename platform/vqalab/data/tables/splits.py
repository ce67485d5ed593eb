"""Recognise the names that datasets give their splits."""

import re
from collections.abc import Iterable, Mapping

from vqalab.errors import InputError, nearest_hint, shortened

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **{name: name for name in ("dev", "testdev", "testmini")},
}


def usual_name(split: str) -> str | None:
    """Return a split's standard name, such as `val` for "Validation2014", or None if unknown."""
    return _SPELLINGS.get(re.sub(r"[\W_]+|20\d\d$", "", split.lower()))


def split_in(file_name: str) -> str | None:
    """Return the split that a file's or folder's name holds as a word, if there is just one."""
    joined = re.sub(r"test[-_](dev|mini)", r"test\1", file_name.lower())
    found = {_SPELLINGS[word] for word in re.findall("[a-z]+", joined) if word in _SPELLINGS}
    return found.pop() if len(found) == 1 else None


def map_split_names(
    found: Iterable[str], chosen: Mapping[str, str], source: object
) -> dict[str, str]:
    """Map each of the dataset's splits that is read to our name. `chosen` is `data.splits`."""
    names = {split: usual_name(split) or split for split in found}
    if chosen:
        ours = {usual_name(theirs) or theirs: name for name, theirs in chosen.items()}
        if absent := [theirs for theirs in ours if theirs not in names.values()]:
            hint = f"{nearest_hint(absent[0], names)}, or give a path for each"
            raise InputError(f"{source} has no split '{shortened(absent[0])}'; {hint}")
        return {split: ours[name] for split, name in names.items() if name in ours}
    # Beside a validation split, dev is something else, such as MMMU's few-shot examples.
    dev = "dev" if "val" in names.values() else "val"
    return {split: dev if name == "dev" else name for split, name in names.items()}
