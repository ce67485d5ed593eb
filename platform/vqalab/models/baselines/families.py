"""The baseline networks' settings. The defaults are those of each one's authors."""

import pkgutil
from typing import Any, ClassVar

from pydantic import Field

from vqalab.data.word_vectors import DEFAULT_VECTORS
from vqalab.models.classifier_family import ClassifierFamily, Loss, Shape
from vqalab.settings import PathOrHubName, Settings


class _Baseline(ClassifierFamily):
    """A family whose network takes the `Shape` and the fields of the family's `sizes`."""

    network_class: ClassVar[str]
    """The network's `module:Class`. It is imported on demand, so that planning needs no torch."""

    def network(self, shape: Shape) -> Any:
        network_class = pkgutil.resolve_name(f"{__package__}.{self.network_class}")
        return network_class(shape, **dict(self.sizes))  # type: ignore[attr-defined]


class DeeperLstmSizes(Settings):
    """The widths of d-LSTM's layers."""

    embedding: int = Field(200, ge=1)
    lstm: int = Field(512, ge=1)
    hidden: int = Field(1024, ge=1)


class DeeperLstm(_Baseline):
    """The deeper LSTM of Lu et al. (2015), with or without the image."""

    stage, network_class = "d-lstm", "deeper_lstm:DeeperLstmNetwork"

    image: bool = True
    """Whether the model sees the image. Without it, this is d-LSTM Q."""
    sizes: DeeperLstmSizes = DeeperLstmSizes()

    def sees(self) -> bool:
        return self.image


class McbSizes(Settings):
    """The widths of MCB's layers, and its number of attention maps."""

    embedding: int = Field(300, ge=1)
    lstm: int = Field(1024, ge=1)
    sketch: int = Field(16_000, ge=2)
    attention: int = Field(512, ge=1)
    glimpses: int = Field(2, ge=1)


class Mcb(_Baseline):
    """Multimodal compact bilinear pooling with attention (Fukui et al., 2016)."""

    stage, network_class = "mcb", "mcb:McbNetwork"
    largest_batch = 64
    prediction_batch = 32  # At the paper's size, a question takes 60 MB.

    answers: int = Field(3000, ge=3)
    word_vectors: PathOrHubName = DEFAULT_VECTORS
    sizes: McbSizes = McbSizes()

    def train_defaults(self) -> dict[str, Any]:
        return {"lr": 7e-4, "dropout": 0.1}


class NmnSizes(Settings):
    """The widths of NMN's layers."""

    embedding: int = Field(300, ge=1)
    lstm: int = Field(1000, ge=1)
    find: int = Field(100, ge=1)
    hidden: int = Field(500, ge=1)


class Nmn(_Baseline):
    """The neural module network of Andreas et al. (2016)."""

    stage, network_class = "nmn", "nmn:NmnNetwork"

    answers: int = Field(2000, ge=3)
    sizes: NmnSizes = NmnSizes()

    def assumes_english(self) -> bool:
        return True


class UpDnSizes(Settings):
    """The width of UpDn's hidden layers."""

    hidden: int = Field(1024, ge=1)


class UpDn(_Baseline):
    """Bottom-up and top-down attention (Anderson et al., 2018)."""

    stage, network_class = "updn", "updn:UpDnNetwork"

    answers: int = Field(3000, ge=3)
    loss: Loss = "binary"
    word_vectors: PathOrHubName = DEFAULT_VECTORS
    sizes: UpDnSizes = UpDnSizes()
