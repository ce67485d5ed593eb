"""A family that is one network over a fixed list of answers. It needs only that network."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from vqalab.data.answer_vocabulary import answers_stage, prediction_bytes
from vqalab.data.parts import Part
from vqalab.data.tokens import tokens_stage
from vqalab.data.word_vectors import VectorSource, vectors_stage
from vqalab.models.family import LABEL_COLUMNS, Family, Inputs, PredictSetup, Setup
from vqalab.models.predictor import PredictorSpec
from vqalab.store.keys import AddedLater
from vqalab.store.stage import Call, Stage
from vqalab.store.user_code import is_builtin

Loss = Literal["softmax", "binary"]
Debias = Literal["none", "rubi", "lmh"]
SigmoidStart = Literal["prior", "even"]
"""What an untrained sigmoid says. From an even chance, a short training goes on saying no."""
_STAGES = "vqalab.models.classifier.stages"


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
    answers_freely = False
    stage: ClassVar[str] = "network"
    """What the `train` block calls its one trained stage."""
    version: ClassVar[int] = 1
    prediction_batch: ClassVar[int] = 256

    answers: int = Field(1000, ge=3)
    loss: Loss = "softmax"
    debias: Debias = "none"
    sigmoid_start: Annotated[SigmoidStart, AddedLater("even")] = "prior"
    """Of the binary loss."""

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

    def assumes_english(self) -> bool:
        return self.debias == "lmh"  # for its question types

    def idle_keys(self) -> Collection[str]:
        idle = [] if self.sees() else ["features", "train.questions_per_image"]
        return idle if self.loss == "binary" else [*idle, "model.sigmoid_start"]

    def train(self, setup: Setup) -> dict[str, Stage]:
        def labelled(part: Part) -> Inputs:
            return self._inputs(setup, part, *LABEL_COLUMNS)

        function, design = f"{_STAGES}:train_classifier", self._design(setup)
        stage = setup.training_stage(self.stage, function, labelled, design, version=self.version)
        return {self.stage: replace(stage, in_key=partial(self._in_key, setup=setup))}

    def predict(self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part) -> Stage:
        arguments = self._trained(setup, trained) | {"inputs": self._inputs(setup, part, "id")}
        size = prediction_bytes(setup.split.train, part, self.answers)
        function = f"{_STAGES}:predict_classifier"
        stage = Stage("predict", function, arguments, kind="network", expected_bytes=size)
        return replace(stage, in_key=partial(self._in_key, setup=setup))

    def can_be_served(self) -> bool:
        return is_builtin(type(self).__module__)

    def served(
        self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part
    ) -> PredictorSpec:
        features = setup.backbone() if self.sees() else None
        serving = {
            "name": self.stage,
            "family": self._without_path(setup),
            "features": features,
            "vectors": self._vectors(setup),
        }
        return PredictorSpec("classifier", self._trained(setup, trained) | serving)

    def _in_key(self, call: Call, setup: Setup) -> Call:
        if call.arguments.get("family") is not self:  # a subclass has changed the stage
            return call
        family = self._without_path(setup)
        if self.loss != "binary":  # which alone reads this setting
            family = family.model_copy(update={"sigmoid_start": "even"})
        return Call(call.function, {**call.arguments, "family": family})

    def _without_path(self, setup: Setup) -> Self:
        """For keys and bundles, which know word vectors by their content."""
        if not (source := self._vectors(setup)):
            return self
        # Our networks get the vectors from their batches alone. A user's may read the setting.
        stand_in = "" if is_builtin(type(self).__module__) else source.key
        return self.model_copy(update={"word_vectors": stand_in})

    def _design(self, setup: Setup) -> Inputs:
        train = setup.split.train
        fitted = {"answers": answers_stage(train, self.answers), "vocabulary": tokens_stage(train)}
        return {"family": self} | fitted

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
