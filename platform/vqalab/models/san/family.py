"""SAN's settings and stages."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from vqalab.data.parts import Part
from vqalab.data.tokens import tokens_stage
from vqalab.models.answers import answers_stage, prediction_bytes
from vqalab.models.family import LABEL_COLUMNS, Family, Inputs, Setup
from vqalab.models.predictor import Served
from vqalab.settings import Settings
from vqalab.store.stage import Stage


class SanSizes(Settings):
    embedding: int = Field(200, ge=1)
    hidden: int = Field(512, ge=1)


class San(Family):
    question: Literal["full", "main"] = "full"
    answers: int = Field(1000, ge=3)
    sizes: SanSizes = SanSizes()

    def trained_stages(self) -> tuple[str, ...]:
        return ("san",)

    def train(self, setup: Setup) -> dict[str, Stage]:
        def labelled(part: Part) -> Inputs:
            return _inputs(setup, part, *LABEL_COLUMNS)

        function = "vqalab.models.san.network:train_san"
        return {"san": setup.training_stage("san", function, labelled, self._design(setup))}

    def predict(self, setup: Setup, trained: Mapping[str, Stage], part: Part) -> Stage:
        arguments = self._design(setup) | {
            "trained": trained["san"],
            "inputs": _inputs(setup, part, "id"),
            "precision": setup.train["san"].precision,
        }
        size = prediction_bytes(setup.split.train, part, self.answers)
        function = "vqalab.models.san.network:predict_san"
        return Stage("predict", function, arguments, kind="network", expected_bytes=size)

    def can_be_served(self) -> bool:
        return type(self) is San

    def served(self, setup: Setup, trained: Mapping[str, Stage], part: Part) -> Served:
        own = {"trained": trained["san"], "precision": setup.train["san"].precision}
        return Served("san", self._design(setup) | own | {"features": setup.features().settings})

    def _design(self, setup: Setup) -> Inputs:
        return {
            "form": self.question,
            "sizes": self.sizes,
            "answers": answers_stage(setup.split.train, self.answers),
            "vocabulary": tokens_stage(setup.split.train),
        }


def _inputs(setup: Setup, part: Part, *columns: str) -> Inputs:
    return {
        "rows": part.select("image", *columns),
        "tokens": tokens_stage(part),
        "features": setup.features(),
    }
