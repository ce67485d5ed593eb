"""SAN's settings and stages."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from vqalab.data.parts import Part
from vqalab.models.classifier_family import ClassifierFamily, Shape
from vqalab.models.family import Inputs, Setup
from vqalab.models.predictor import Served
from vqalab.settings import Settings
from vqalab.store.stage import Stage

_STAGES = "vqalab.models.san.stages"


class SanSizes(Settings):
    embedding: int = Field(200, ge=1)
    hidden: int = Field(512, ge=1)


class San(ClassifierFamily):
    stage = "san"

    question: Literal["full", "main"] = "full"
    sizes: SanSizes = SanSizes()

    def network(self, shape: Shape) -> Any:
        from vqalab.models.san.network import SanNetwork

        return SanNetwork(self.question, self.sizes, shape)

    def served(self, setup: Setup, trained: Mapping[str, Stage], part: Part) -> Served:
        if not self._is_plain:
            return super().served(setup, trained, part)
        return Served("san", self._trained(setup, trained) | {"features": setup.backbone()})

    def _functions(self) -> tuple[str, str]:
        own = f"{_STAGES}:train_san", f"{_STAGES}:predict_san"
        return own if self._is_plain else super()._functions()

    def _settings(self) -> Inputs:
        return (
            {"form": self.question, "sizes": self.sizes} if self._is_plain else super()._settings()
        )

    @property
    def _is_plain(self) -> bool:
        """Then it has the keys and the bundle of format 1, so that no stored SAN trains again."""
        return type(self).network is San.network and (self.loss, self.debias) == ("softmax", "none")
