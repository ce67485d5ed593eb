"""Keeping every reply that a model has given, so that no request is paid for twice.

Replies are kept by request and not by stage. An interrupted stage then resumes where it was, and
a study with more questions or one changed prompt asks only what is new.
"""

import uuid
from collections.abc import Collection, Mapping

import msgspec

from vqalab.errors import InputError
from vqalab.store.paths import StoragePath, map_in_threads

# An object store cannot append. So the newest file is written again until it holds this many.
_REPLIES_PER_FILE = 500


class Reply(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is kept of one chat completion."""

    text: str
    model: str
    """The server's own name for the model that replied, which may include a version."""
    date: str
    was_cut_off: bool = False
    has_thought: bool = False
    """Whether the server sent thinking text apart from `text`."""
    is_refusal: bool = False


class ReplyStore:
    """One model's replies, in JSON files that map a request's key to its `Reply`."""

    def __init__(self, folder: StoragePath) -> None:
        self._folder = folder
        self._begin_file()

    def find(self, keys: Collection[str]) -> dict[str, Reply]:
        """Return the kept replies to those of the requests with these keys that have one."""

        def read(name: str) -> dict[str, Reply]:
            file = self._folder / name
            try:
                replies = msgspec.json.decode(file.read_bytes(), type=dict[str, Reply])
            except (msgspec.DecodeError, UnicodeError):
                raise InputError(f"{file}: damaged; delete it to ask its questions again") from None
            return {key: reply for key, reply in replies.items() if key in keys}

        self._folder.refresh()
        # A name that starts with a dot is that of a half-written file.
        names = sorted(entry.name for entry in self._folder.entries() if entry.name[0] != ".")
        return {key: reply for found in map_in_threads(read, names) for key, reply in found.items()}

    def add(self, replies: Mapping[str, Reply]) -> None:
        if not replies:
            return
        self._in_file |= replies
        self._file.write_text(msgspec.json.encode(self._in_file).decode())
        if len(self._in_file) >= _REPLIES_PER_FILE:
            self._begin_file()

    def _begin_file(self) -> None:
        self._file = self._folder / f"{uuid.uuid4().hex}.json"
        self._in_file: dict[str, Reply] = {}
