"""SAN's settings and stages."""

from typing import Any, Literal

from pydantic import Field

from vqalab.models.classifier_family import ClassifierFamily, Shape
from vqalab.models.family import Setup
from vqalab.settings import Settings
from vqalab.store.keys import keyed_fields
from vqalab.store.stage import Call

_ORIGINAL_VALUES = {"loss": "softmax", "debias": "none"}


class SanSizes(Settings):
    """The widths of SAN's word embeddings and hidden layers."""

    embedding: int = Field(200, ge=1)
    hidden: int = Field(512, ge=1)


class San(ClassifierFamily):
    """The stacked attention network. `question` chooses the whole question or Q_main."""

    stage = "san"

    question: Literal["full", "main"] = "full"
    sizes: SanSizes = SanSizes()

    def network(self, shape: Shape) -> Any:
        from vqalab.models.san.network import SanNetwork

        return SanNetwork(shape, self.question, self.sizes.embedding, self.sizes.hidden)

    def assumes_english(self) -> bool:
        return self.question == "main" or super().assumes_english()

    def _keyed_call(self, call: Call, setup: Setup) -> Call:
        """Return the call that a stage's key holds.

        Stored workspaces know a plain SAN by the functions `train_san` and `predict_san`, with the
        arguments `form` and `sizes`. The key keeps that form while no later setting is changed.
        """
        function, arguments = super()._keyed_call(call, setup)
        if type(self) is not San:
            return Call(function, arguments)
        later = keyed_fields(arguments["family"]).keys() - {"question", "sizes", "answers"}
        if {name: getattr(self, name) for name in later} != _ORIGINAL_VALUES:
            return Call(function, arguments)
        others = {name: value for name, value in arguments.items() if name != "family"}
        first_settings = {"form": self.question, "sizes": self.sizes}
        return Call(str(function).replace("classifier", "san"), others | first_settings)
