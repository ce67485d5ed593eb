"""The baseline networks' settings. The defaults are those of each one's authors."""

import pkgutil
from typing import Any, ClassVar

from pydantic import Field

from vqalab.data.word_vectors import DEFAULT_VECTORS
from vqalab.models.classifier_family import ClassifierFamily, Loss, Shape
from vqalab.settings import PathOrHubName, Settings


class _Baseline(ClassifierFamily):
    module: ClassVar[str]
    """Imported on demand, so that planning needs no torch."""

    def network(self, shape: Shape) -> Any:
        return pkgutil.resolve_name(f"{__package__}.{self.module}:Network")(self, shape)


class DeeperLstmSizes(Settings):
    embedding: int = Field(200, ge=1)
    lstm: int = Field(512, ge=1)
    hidden: int = Field(1024, ge=1)


class DeeperLstm(_Baseline):
    stage, module = "d-lstm", "deeper_lstm"

    image: bool = True
    """Without it, this is d-LSTM Q."""
    sizes: DeeperLstmSizes = DeeperLstmSizes()

    def sees(self) -> bool:
        return self.image


class McbSizes(Settings):
    embedding: int = Field(300, ge=1)
    lstm: int = Field(1024, ge=1)
    sketch: int = Field(16_000, ge=2)
    attention: int = Field(512, ge=1)
    glimpses: int = Field(2, ge=1)


class Mcb(_Baseline):
    stage, module = "mcb", "mcb"
    largest_batch = 64
    prediction_batch = 32  # at the paper's size, a question takes 60 MB

    answers: int = Field(3000, ge=3)
    word_vectors: PathOrHubName = DEFAULT_VECTORS
    sizes: McbSizes = McbSizes()

    def train_defaults(self) -> dict[str, Any]:
        return {"lr": 7e-4, "dropout": 0.1}


class NmnSizes(Settings):
    embedding: int = Field(300, ge=1)
    lstm: int = Field(1000, ge=1)
    find: int = Field(100, ge=1)
    hidden: int = Field(500, ge=1)


class Nmn(_Baseline):
    stage, module = "nmn", "nmn"

    answers: int = Field(2000, ge=3)
    sizes: NmnSizes = NmnSizes()

    def assumes_english(self) -> bool:
        return True


class UpDnSizes(Settings):
    hidden: int = Field(1024, ge=1)


class UpDn(_Baseline):
    stage, module = "updn", "updn"

    answers: int = Field(3000, ge=3)
    loss: Loss = "binary"
    word_vectors: PathOrHubName = DEFAULT_VECTORS
    sizes: UpDnSizes = UpDnSizes()
