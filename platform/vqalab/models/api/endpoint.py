"""A model on a server, as a stage's argument."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from vqalab.store.keys import key_of
from vqalab.store.paths import StoragePath
from vqalab.store.stage import Input
from vqalab.store.workspace import Workspace


@dataclass(frozen=True)
class Endpoint(Input):
    """The fields are those of `ApiSettings`. Only the first three can change a reply."""

    url: str
    name: str
    revision: str
    key_variable: str | None
    concurrency: int
    timeout: float
    retries: int

    @property
    def key(self) -> str:
        return f"{self.url} {self.name!r} {self.revision!r}"

    @property
    def server(self) -> str:
        """The host, with its port if the address has one."""
        return urlsplit(self.url).netloc

    def open(self, workspace: Workspace) -> tuple["Endpoint", StoragePath]:
        """Return itself, with the folder in which the workspace keeps its replies."""
        return self, workspace.replies / key_of(self.key)
