"""The names that datasets give their splits."""

import re
from collections.abc import Collection, Mapping

from vqalab.errors import InputError, nearest_hint, shortened

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **{name: name for name in ("dev", "testdev", "testmini")},
}


def usual_name(split: str) -> str | None:
    return _SPELLINGS.get(re.sub(r"[\W_]+|20\d\d$", "", split.lower()))


def split_in(file_name: str) -> str | None:
    """The one split that a file's or folder's name holds as a word."""
    joined = re.sub(r"test[-_](dev|mini)", r"test\1", file_name.lower())
    found = {_SPELLINGS[word] for word in re.findall("[a-z]+", joined) if word in _SPELLINGS}
    return found.pop() if len(found) == 1 else None


def our_names(found: Collection[str], chosen: Mapping[str, str], source: object) -> dict[str, str]:
    """What each of the splits that are to be read is called here. `chosen` is `data.splits`."""
    names = {split: usual_name(split) or split for split in found}
    if chosen:
        ours = {usual_name(theirs) or theirs: name for name, theirs in chosen.items()}
        for theirs in ours.keys() - names.values():
            hint = nearest_hint(theirs, found)
            raise InputError(
                f"{source} has no split '{shortened(theirs)}'; {hint}, or give a path for each"
            )
        return {split: ours[name] for split, name in names.items() if name in ours}
    # Beside a validation split, dev is something else, such as MMMU's few-shot examples.
    dev = "dev" if "val" in names.values() else "val"
    return {split: dev if name == "dev" else name for split, name in names.items()}
