"""Computing a stage in pieces, which run side by side and survive an interruption.

A plan, its report and its keys know only whole stages. When one with a `split` is missing,
`StageCache.missing` puts its `Join` in its place, which depends on the `Piece`s. The join stores
the result under the whole stage's key, and then deletes the pieces.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from vqalab.store.stage import Call, Stage


@dataclass(frozen=True, eq=False, kw_only=True)
class Piece(Stage):
    """A share of the work that `whole` does on a device. It counts as done once `whole` is."""

    whole: Stage
    share: object
    """This tells the piece from the others of `whole`, in its key."""
    label: str
    """What progress calls it."""

    @classmethod
    def of(cls, whole: Stage, share: object, label: str, **changes: Any) -> "Piece":
        """Return a piece that runs as `whole` would, but for `changes` to its fields."""
        names = ("function", "arguments", "kind", "shares_gpu", "batching", "memory_advice")
        fields = {name: getattr(whole, name) for name in names} | changes
        name = f"pieces/{whole.name}"
        return cls(name, seed=whole.seed, whole=whole, share=share, label=label, **fields)

    @property
    def keyed_call(self) -> Call:
        return Call("piece", {"of": self.whole, "share": self.share})

    @property
    def title(self) -> str:
        return self.whole.title

    @property
    def derived_seed(self) -> int:
        return self.whole.derived_seed


@dataclass(frozen=True, eq=False, kw_only=True)
class Join(Stage):
    """Finishes `whole` on one CPU. Its function finds the pieces' artefacts in `run.pieces`."""

    whole: Stage
    pieces: list[Piece]

    @classmethod
    def of(cls, whole: Stage, pieces: list[Piece], **changes: Any) -> "Join":
        """Return a join that calls the function of `whole`, but for `changes` to its fields."""
        names = ("function", "arguments", "version", "seed", "batching")
        fields = {name: getattr(whole, name) for name in names} | changes
        return cls(whole.name, whole=whole, pieces=pieces, **fields)

    @property
    def keyed_call(self) -> Call:
        return self.whole.keyed_call

    @cached_property
    def cost_class(self) -> str:
        return self.whole.cost_class

    @cached_property
    def dependencies(self) -> list[Stage]:
        return [*self.whole.dependencies, *self.pieces]
