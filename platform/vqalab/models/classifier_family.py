"""The base of a family that is one network over a fixed list of answers."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from vqalab.data.answer_vocabulary import answers_stage, prediction_bytes
from vqalab.data.parts import Part
from vqalab.data.tokens import tokens_stage, words_stage
from vqalab.data.word_vectors import VectorSource, vectors_stage
from vqalab.models.family import LABEL_COLUMNS, Family, Inputs, PredictSetup, Setup
from vqalab.models.predictor import PredictorSpec
from vqalab.models.starting.checks import StartingPoint
from vqalab.settings import PathText
from vqalab.store.keys import AddedLater
from vqalab.store.row_pieces import split_by_rows
from vqalab.store.stage import Call, Stage
from vqalab.store.user_code import is_builtin

Loss = Literal["softmax", "binary"]
Debias = Literal["none", "rubi", "lmh"]
SigmoidStart = Literal["prior", "even"]
"""Where an untrained sigmoid starts. From an even chance, a short training ends up saying no."""
_STAGES = "vqalab.models.classifier.stages"

PREDICTION_BATCH = 256
# A classifier is so fast that smaller pieces would gain less than joining them costs.
_ROWS_PER_PIECE = 32_768


def in_pieces(stage: Stage, part: Part, batch_size: int = PREDICTION_BATCH) -> Stage:
    """Return a stage that runs over `part` in order, split by rows if the part is large."""
    return split_by_rows(stage, part.size, block=batch_size, least=_ROWS_PER_PIECE)


class Shape(NamedTuple):
    """The sizes that a network takes from its data.

    Attributes:
        words: The size of train's vocabulary. Word 0 is padding, and also stands for every word
            that train lacks.
        answers: The number of answers to give logits for.
        channels: The width of each of an image's regions, or 0 if the family sees no images.
        vector_width: The width of the pretrained word vectors, or 0 if the family has no setting
            `word_vectors`.

    Example:
        self.embed = nn.Embedding(shape.words, 64, padding_idx=0)
        self.project = nn.Linear(shape.channels, 64)
        self.classify = nn.Linear(64, shape.answers)
    """

    words: int
    answers: int
    channels: int = 0
    vector_width: int = 0


class ClassifierFamily(Family):
    """A family that is one network over a fixed list of answers. A subclass defines `network`.

    Training, checkpoints, several workers, debiasing and prediction come with it. A subclass's
    fields become keys of the study's `model` block. With a field `word_vectors: PathOrHubName`,
    its batches also have pretrained word vectors.

    Attributes:
        answers: How many of train's most frequent answers the network chooses from.
        loss: "softmax" for the majority answer, or "binary" for every answer's VQA accuracy.
        debias: "rubi" or "lmh" trains with that method's head against the language prior.
        sigmoid_start: Whether the binary loss starts each answer near 1 / `answers` ("prior") or
            at an even chance ("even").
        start_from: A bundle of the same family, whose weights the training starts with.
        stage: A class variable with the name of the trained stage in the `train` block.
        version: A class variable that a built-in family raises when its results change.
        prediction_batch: A class variable with the number of questions predicted at once.

    Example:
        class BagOfWords(ClassifierFamily):
            def sees(self):
                return False

            def network(self, shape):
                return BagNetwork(shape)

        class BagNetwork(nn.Module):
            def __init__(self, shape):
                super().__init__()
                self.embed = nn.Embedding(shape.words, shape.answers, padding_idx=0)

            def forward(self, batch):
                words, _ = batch.words("full")
                return self.embed(words).sum(1)
    """

    answers_freely = False
    stage: ClassVar[str] = "network"
    version: ClassVar[int] = 1
    prediction_batch: ClassVar[int] = PREDICTION_BATCH

    answers: int = Field(1000, ge=3)
    loss: Loss = "softmax"
    debias: Debias = "none"
    sigmoid_start: Annotated[SigmoidStart, AddedLater("even")] = "prior"
    start_from: Annotated[PathText | None, AddedLater(None)] = None

    @model_validator(mode="after")
    def _rubi_needs_softmax(self) -> Self:
        # A masked logit goes to 0, which a sigmoid reads as an even chance.
        if (self.debias, self.loss) == ("rubi", "binary"):
            raise ValueError("RUBi's mask hides nothing from the binary loss; set loss: softmax")
        return self

    @abstractmethod
    def network(self, shape: Shape) -> Any:
        """Build the untrained network.

        Args:
            shape: The sizes that depend on the data.

        Returns:
            A torch module that maps a `Batch` to logits [questions, answers], or to an `Output`.
        """

    def sees(self) -> bool:
        """Whether the network reads images. If it does not, no features are extracted."""
        return True

    def trained_stages(self) -> tuple[str, ...]:
        return (self.stage,)

    def source_bundle(self) -> str | None:
        return self.start_from

    def assumes_english(self) -> bool:
        return self.debias == "lmh"  # LMH finds each question's type by English rules.

    def idle_keys(self) -> Collection[str]:
        idle = [] if self.sees() else ["features", "train.questions_per_image"]
        return idle if self.loss == "binary" else [*idle, "model.sigmoid_start"]

    def train(self, setup: Setup) -> dict[str, Stage]:
        def inputs(part: Part) -> Inputs:
            return self._inputs(setup, part, *LABEL_COLUMNS)

        function, arguments = f"{_STAGES}:train_classifier", self._common_arguments(setup)
        if setup.bundle:
            arguments["start"] = self._start(setup, StartingPoint(setup.bundle))
        stage = setup.training_stage(
            self.stage, function, inputs, arguments, version=self.version, shares_gpu=True
        )
        return {self.stage: replace(stage, in_key=partial(self._keyed_call, setup=setup))}

    def predict(self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part) -> Stage:
        inputs = self._inputs(setup, part, "id")
        arguments = self._model_arguments(setup, trained) | {"inputs": inputs}
        size = prediction_bytes(setup.split.train, part, self.answers)
        function = f"{_STAGES}:predict_classifier"
        stage = Stage(
            "predict", function, arguments, kind="network", shares_gpu=True, expected_bytes=size
        )
        stage = in_pieces(stage, part, self.prediction_batch)
        return replace(stage, in_key=partial(self._keyed_call, setup=setup))

    def can_be_served(self) -> bool:
        # With stages of its own, a user's family may not answer as its bare network does.
        family = type(self)
        is_plain = (family.train, family.predict) == (
            ClassifierFamily.train,
            ClassifierFamily.predict,
        )
        return is_plain or is_builtin(family.__module__) or super().can_be_served()

    def served(
        self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part
    ) -> PredictorSpec:
        if super().can_be_served():
            return super().served(setup, trained, part)
        arguments = self._model_arguments(setup, trained) | {
            "vocabulary": words_stage(setup.split.train),
            "features": setup.backbone() if self.sees() else None,
            "vectors": self._vectors(setup),
        }
        if not is_builtin(type(self).__module__):
            del arguments["family"]  # It is made anew from the bundle's code.
            return PredictorSpec("own-classifier", arguments)
        identity = {"name": self.stage, "family": self._without_path(setup)}
        return PredictorSpec("classifier", arguments | identity)

    def _keyed_call(self, call: Call, setup: Setup) -> Call:
        """Return the call that a stage's key holds, without what cannot change its result."""
        if call.arguments.get("family") is not self:  # A subclass has changed the stage.
            return call
        family = self._without_path(setup)
        if self.loss != "binary":  # Only the binary loss reads this setting.
            family = family.model_copy(update={"sigmoid_start": "even"})
        return Call(call.function, {**call.arguments, "family": family})

    def _without_path(self, setup: Setup) -> Self:
        """Return the settings for keys and bundles, which know files by their content."""
        family, source = self.model_copy(update={"start_from": None}), self._vectors(setup)
        if not source:
            return family
        # Our networks get the vectors from their batches alone. A user's may read the setting.
        stand_in = "" if is_builtin(type(self).__module__) else source.key
        return family.model_copy(update={"word_vectors": stand_in})

    def _start(self, setup: Setup, start: StartingPoint) -> Inputs:
        """Return what training reads of the bundle. Refuse one whose inputs meant other things."""
        arguments, family = start.arguments, start.setting("model.family")
        ours = self.stage if is_builtin(type(self).__module__) else type(self).__name__
        # A user's class may be derived from the bundle's, and is then checked by its weights.
        if "vocabulary" not in arguments or (ours == self.stage and family != ours):
            raise start.error(f"is of the family {family}, and this model of {ours}")
        if ours == self.stage:
            start.require_same("model.sizes", self.model_dump(mode="json").get("sizes"))
        if bool(features := arguments.get("features")) != self.sees():
            raise start.error(f"{'sees' if features else 'sees no'} images, unlike this model")
        if features:
            if not (model := setup.features().settings.get("model")):
                raise start.error("was trained on a backbone's features, and not on regions")
            start.require_source("features.backbone", features["model"], model, model.name)
            start.require_same("features.layer", setup.features().settings["layer"])
        if (vectors := self._vectors(setup)) and arguments.get("vectors"):
            name = dict(self)["word_vectors"]
            start.require_source("model.word_vectors", arguments["vectors"], vectors, name)
        stages = {"weights": "trained", "words": "vocabulary", "answers": "answers"}
        return {kind: start.bundle.part(arguments[name]) for kind, name in stages.items()}

    def _common_arguments(self, setup: Setup) -> Inputs:
        train = setup.split.train
        answers = answers_stage(train, self.answers)
        return {"family": self, "answers": answers, "vocabulary": tokens_stage(train)}

    def _model_arguments(self, setup: Setup, trained: Mapping[str, Stage]) -> Inputs:
        """Return the arguments from which a stage or a bundle loads the trained network."""
        model = {"trained": trained[self.stage], "precision": setup.train[self.stage].precision}
        return self._common_arguments(setup) | model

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
