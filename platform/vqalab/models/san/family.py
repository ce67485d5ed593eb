"""SAN's settings and stages."""

from typing import Any, Literal

from pydantic import Field

from vqalab.models.classifier_family import ClassifierFamily, Shape
from vqalab.models.family import Setup
from vqalab.settings import Settings
from vqalab.store.keys import keyed_fields
from vqalab.store.stage import Call

_PLAIN = {"loss": "softmax", "debias": "none"}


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

    def assumes_english(self) -> bool:
        return self.question == "main" or super().assumes_english()

    def _in_key(self, call: Call, setup: Setup) -> Call:
        """While every later setting has its old value, SAN's keys name just its first two."""
        function, arguments = super()._in_key(call, setup)
        if type(self) is not San:
            return Call(function, arguments)
        later = keyed_fields(arguments["family"]).keys() - {"question", "sizes", "answers"}
        if {name: getattr(self, name) for name in later} != _PLAIN:
            return Call(function, arguments)
        others = {name: value for name, value in arguments.items() if name != "family"}
        first_settings = {"form": self.question, "sizes": self.sizes}
        return Call(str(function).replace("classifier", "san"), others | first_settings)
