"""A family that is one network over a fixed list of answers. It needs only that network."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from vqalab.data.parts import Part
from vqalab.data.tokens import tokens_stage
from vqalab.data.word_vectors import VectorSource, vectors_stage
from vqalab.models.answers import answers_stage, prediction_bytes
from vqalab.models.family import LABEL_COLUMNS, Family, Inputs, Setup
from vqalab.models.predictor import Served
from vqalab.store.stage import Stage
from vqalab.store.user_code import is_builtin

Loss = Literal["softmax", "binary"]
Debias = Literal["none", "rubi", "lmh"]
_STAGES = "vqalab.models.classifier_stages"


class Shape(NamedTuple):
    """The sizes that a network takes from its data."""

    words: int
    """Of train. Word 0 is padding, and also stands for every word that train lacks."""
    answers: int
    channels: int = 0
    """Of each of an image's regions."""
    vector_width: int = 0
    """Of the pretrained word vectors, if the family has the setting `word_vectors`."""


class ClassifierFamily(Family):
    stage: ClassVar[str] = "network"
    """What the `train` block calls its one trained stage."""
    version: ClassVar[int] = 1
    prediction_batch: ClassVar[int] = 256

    answers: int = Field(1000, ge=3)
    loss: Loss = "softmax"
    debias: Debias = "none"

    @model_validator(mode="after")
    def _rubi_needs_softmax(self) -> Self:
        # A masked logit goes to 0, which a sigmoid reads as an even chance.
        if (self.debias, self.loss) == ("rubi", "binary"):
            raise ValueError("RUBi's mask hides nothing from the binary loss; set loss: softmax")
        return self

    @abstractmethod
    def network(self, shape: Shape) -> Any:
        """A torch module that maps a `Batch` to logits over the answers, or to an `Output`."""

    def sees(self) -> bool:
        return True

    def trained_stages(self) -> tuple[str, ...]:
        return (self.stage,)

    def idle_keys(self) -> Collection[str]:
        return () if self.sees() else ("features", "train.questions_per_image")

    def train(self, setup: Setup) -> dict[str, Stage]:
        def labelled(part: Part) -> Inputs:
            return self._inputs(setup, part, *LABEL_COLUMNS)

        function, design = self._functions()[0], self._design(setup)
        stage = setup.training_stage(self.stage, function, labelled, design, version=self.version)
        return {self.stage: stage}

    def predict(self, setup: Setup, trained: Mapping[str, Stage], part: Part) -> Stage:
        arguments = self._trained(setup, trained) | {"inputs": self._inputs(setup, part, "id")}
        size = prediction_bytes(setup.split.train, part, self.answers)
        return Stage(
            "predict", self._functions()[1], arguments, kind="network", expected_bytes=size
        )

    def can_be_served(self) -> bool:
        return is_builtin(type(self).__module__)

    def served(self, setup: Setup, trained: Mapping[str, Stage], part: Part) -> Served:
        features = setup.backbone() if self.sees() else None
        own = {"name": self.stage, "features": features, "vectors": self._vectors(setup)}
        return Served("classifier", self._trained(setup, trained) | own)

    def _functions(self) -> tuple[str, str]:
        return f"{_STAGES}:train_classifier", f"{_STAGES}:predict_classifier"

    def _settings(self) -> Inputs:
        """As a stage's arguments. Word vectors enter its key by content, not by their path."""
        pathless = {"word_vectors": ""} if "word_vectors" in type(self).model_fields else {}
        return {"family": self.model_copy(update=pathless)}

    def _design(self, setup: Setup) -> Inputs:
        train = setup.split.train
        fitted = {"answers": answers_stage(train, self.answers), "vocabulary": tokens_stage(train)}
        return self._settings() | fitted

    def _trained(self, setup: Setup, trained: Mapping[str, Stage]) -> Inputs:
        own = {"trained": trained[self.stage], "precision": setup.train[self.stage].precision}
        return self._design(setup) | own

    def _inputs(self, setup: Setup, part: Part, *columns: str) -> Inputs:
        inputs: Inputs = {"rows": part.select(*columns), "tokens": tokens_stage(part)}
        if self.sees():
            inputs |= {"rows": part.select("image", *columns), "features": setup.features()}
        if source := self._vectors(setup):
            inputs["vectors"] = vectors_stage(source, inputs["tokens"])
        return inputs

    def _vectors(self, setup: Setup) -> VectorSource | None:
        name = getattr(self, "word_vectors", None)
        return setup.word_vectors(name) if name else None
