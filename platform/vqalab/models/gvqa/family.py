"""GVQA's settings, and which stages each of its switches asks for."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from vqalab.data.answer_vocabulary import answers_stage, prediction_bytes
from vqalab.data.parts import Part
from vqalab.data.question_types import YES_NO
from vqalab.data.tokens import tokens_stage, words_stage
from vqalab.data.word_vectors import DEFAULT_VECTORS, vectors_stage
from vqalab.errors import InputError
from vqalab.models.classifier_family import Debias, SigmoidStart, in_pieces
from vqalab.models.family import LABEL_COLUMNS, Family, Inputs, PredictSetup, Setup
from vqalab.models.predictor import PredictorSpec
from vqalab.settings import PathOrHubName, Settings
from vqalab.store.keys import added_later
from vqalab.store.stage import Stage

_CONCEPTS = "vqalab.models.gvqa.concepts"
_TRAINING = "vqalab.models.gvqa.training"
_INFERENCE = "vqalab.models.gvqa.inference"


class GvqaSizes(Settings):
    """The widths of the hidden layers. The defaults are those of the authors' released model."""

    embedding: int = Field(200, ge=1)
    classifier: int = Field(512, ge=1)
    acp: int = Field(256, ge=1)
    vcc: int = Field(512, ge=1)
    vcc_head: int = Field(1000, ge=1)
    ap: int = Field(1000, ge=1)
    ce: int = Field(1024, ge=1)
    vv: int = Field(256, ge=1)


class Gvqa(Family):
    """GVQA, with a switch for each of the paper's ablations."""

    answers_freely = False

    question: Literal["main", "full"] = "main"
    """What the VCC reads: Q_main or the whole question."""
    concept_extractor: Literal["rules", "lstm"] = "rules"
    cluster_predictor: Literal["acp", "lstm"] = "acp"
    vcc_loss: bool = True
    """Whether the VCC learns the concepts. If not, it trains with the AP and VV on the answers."""
    sigmoid_start: SigmoidStart = "prior"
    """Whether the VCC starts each concept at its frequency in train, or at an even chance."""
    negatives: Literal["denied", "cluster"] = "denied"
    """The rest of a positive's cluster is negative. `denied` adds what a no or a 0 denies."""
    fusion: Literal["product", "sum"] = "product"
    debias: Debias = "none"
    """The debiasing method of the stages that learn from the answers, the AP and the VV."""
    clusters: Annotated[int, Field(ge=1)] | None = None
    """The number of answer clusters: by default 50, or a fifth of the answers if that is fewer."""
    clustering: Literal["kmeans", "agglomerative"] = "kmeans"
    answers: int = Field(1000, ge=3)
    concepts: int = Field(2000, ge=1)
    word_vectors: PathOrHubName = DEFAULT_VECTORS
    sizes: GvqaSizes = GvqaSizes()

    def trained_stages(self) -> tuple[str, ...]:
        names = ["classifier", "vcc"]
        if self.cluster_predictor == "acp":
            names.append("acp")
        if self.vcc_loss:
            names += ["ap", "vv"]
        return tuple(names)

    def assumes_english(self) -> bool:
        return True

    def idle_keys(self) -> Collection[str]:
        return () if self.vcc_loss else ("model.sigmoid_start", "model.negatives")

    def train(self, setup: Setup) -> dict[str, Stage]:
        if set(setup.split.train.answer_types) == {YES_NO}:
            raise InputError("GVQA clusters the answers other than yes and no, and train has none")
        return _Stages(self, setup).trained()

    def predict(self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part) -> Stage:
        stages = _Stages(self, setup)
        inputs = stages.text_inputs(part, "id", "image") | stages.ce_inputs(part)
        arguments = {
            "trained": dict(trained),
            "inputs": inputs | {"features": setup.features()},
            "precision": setup.train["vcc"].precision,
            "answers": stages.answers(),
            "concepts": stages.concepts(),
        }
        size = prediction_bytes(setup.split.train, part, self.answers)
        function = f"{_INFERENCE}:predict_gvqa"
        stage = Stage(
            "predict", function, arguments, kind="network", shares_gpu=True, expected_bytes=size
        )
        return in_pieces(stage, part)

    def component_scores_stage(
        self, setup: Setup, trained: Mapping[str, Stage], part: Part
    ) -> Stage:
        stages = _Stages(self, setup)
        function = f"{__package__}.component_scores:score_parts"
        scored = trained.keys() & {"classifier", "acp", "vcc"}
        arguments = {
            "trained": {name: trained[name] for name in scored},
            "inputs": stages.image_inputs(part, "answer") | stages.labels(part),
            "precision": setup.train["vcc"].precision,
            **stages.answer_clusters(),
        }
        return Stage("parts", function, arguments, kind="network", shares_gpu=True)

    def can_be_served(self) -> bool:
        return type(self) is Gvqa

    def served(
        self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part
    ) -> PredictorSpec:
        stages = _Stages(self, setup)
        arguments = {
            "features": setup.backbone(),
            "trained": trained,
            "precision": setup.train["vcc"].precision,
            "answers": stages.answers(),
            "concepts": stages.concepts(),
            "clusters": stages.clusters(),
            "vectors": setup.word_vectors(self.word_vectors),
            "extracts": self.concept_extractor == "rules",
            "train_words": words_stage(setup.split.train),
        }
        return PredictorSpec("gvqa", arguments)


@dataclass(frozen=True)
class _Stages:
    """Declares GVQA's stages. Each gets only the settings it reads, so variants share the rest."""

    model: Gvqa
    setup: Setup

    def trained(self) -> dict[str, Stage]:
        sizes = self.model.sizes
        trained = {"classifier": self.question_stage("classifier", sizes.classifier)}
        if self.model.cluster_predictor == "acp":
            trained["acp"] = self.question_stage("acp", sizes.acp, **self.answer_clusters())
        if not self.model.vcc_loss:
            return trained | {"joint": self.joint(trained.get("acp"))}
        vcc = self.vcc()
        return trained | {"vcc": vcc, "ap": self.ap(vcc, trained.get("acp")), "vv": self.vv(vcc)}

    def vectors(self, word_list: Stage) -> Stage:
        return vectors_stage(self.setup.word_vectors(self.model.word_vectors), word_list)

    def text_inputs(self, part: Part, *columns: str) -> Inputs:
        tokens = tokens_stage(part)
        return {"rows": part.select(*columns), "tokens": tokens, "vectors": self.vectors(tokens)}

    def ce_inputs(self, part: Part) -> Inputs:
        """Return the words that rules extract, unless an LSTM stands in for those rules."""
        if self.model.concept_extractor == "lstm":
            return {}
        return {"extracted": Stage("ce", f"{_CONCEPTS}:extract", {"tokens": tokens_stage(part)})}

    def answers(self) -> Stage:
        return answers_stage(self.setup.split.train, self.model.answers)

    def concepts(self) -> Stage:
        arguments = {
            "rows": self.setup.split.train.select("question", "answer"),
            "answers": self.answers(),
            "size": self.model.concepts,
        }
        return Stage("concepts", f"{_CONCEPTS}:choose_concepts", arguments)

    def clusters(self) -> Stage:
        model, concepts = self.model, self.concepts()
        arguments = {
            "answers": self.answers(),
            "concepts": concepts,
            "vectors": self.vectors(concepts),
            "count": model.clusters,
            "method": model.clustering,
        }
        seed = self.setup.seed if model.clustering == "kmeans" else None
        return Stage("clusters", f"{__package__}.clusters:cluster_answers", arguments, seed=seed)

    def answer_clusters(self) -> dict[str, Stage]:
        return {"answers": self.answers(), "clusters": self.clusters()}

    def question_stage(self, name: str, hidden: int, **arguments: Stage) -> Stage:
        """Return the training stage of a network that reads only the question."""
        design = {"embedding": self.model.sizes.embedding, "hidden": hidden}
        return self.setup.training_stage(
            name,
            f"{_TRAINING}:train_{name}",
            lambda part: self.text_inputs(part, "answer"),
            {"design": design, **arguments},
            shares_gpu=True,
        )

    def vcc(self) -> Stage:
        def inputs(part: Part) -> Inputs:
            return self.image_inputs(part) | self.labels(part)

        arguments = {"design": self.vcc_design(), "clusters": self.clusters()}
        arguments |= added_later("sigmoid_start", self.model.sigmoid_start, old_value="even")
        return self.setup.training_stage(
            "vcc", f"{_TRAINING}:train_vcc", inputs, arguments, shares_gpu=True
        )

    def ap(self, vcc: Stage, acp: Stage | None) -> Stage:
        def inputs(part: Part) -> Inputs:
            concepts = self.vcc_outputs(vcc, part)
            return self.text_inputs(part, *LABEL_COLUMNS) | concepts | self.acp_outputs(acp, part)

        arguments = {"design": self.ap_design(), **self.answer_clusters()}
        return self.head_stage("ap", "train_ap", inputs, arguments)

    def vv(self, vcc: Stage) -> Stage:
        def inputs(part: Part) -> Inputs:
            concepts = self.vcc_outputs(vcc, part)
            return self.text_inputs(part, *LABEL_COLUMNS) | concepts | self.ce_inputs(part)

        return self.head_stage("vv", "train_vv", inputs, {"design": self.vv_design()})

    def joint(self, acp: Stage | None) -> Stage:
        def inputs(part: Part) -> Inputs:
            heads = self.acp_outputs(acp, part) | self.ce_inputs(part)
            return self.image_inputs(part, *LABEL_COLUMNS) | heads

        design = {"vcc": self.vcc_design(), "ap": self.ap_design(), "vv": self.vv_design()}
        arguments = {"design": design, **self.answer_clusters()}
        return self.head_stage("vcc", "train_joint", inputs, arguments)

    def head_stage(
        self, name: str, function: str, inputs: Callable[[Part], Inputs], arguments: Inputs
    ) -> Stage:
        """Return a training stage that learns from the answers, and so can be debiased."""
        arguments = arguments | added_later("debias", self.model.debias, old_value="none")
        return self.setup.training_stage(
            name, f"{_TRAINING}:{function}", inputs, arguments, shares_gpu=True
        )

    def labels(self, part: Part) -> Inputs:
        mining = {"rows": part.select("question", "answer"), "concepts": self.concepts()}
        labels = {"positives": Stage("vcc-labels", f"{_CONCEPTS}:mine_labels", mining)}
        if self.model.negatives == "denied":
            labels["negatives"] = Stage("vcc-negatives", f"{_CONCEPTS}:mine_negatives", mining)
        return labels

    def image_inputs(self, part: Part, *columns: str) -> Inputs:
        return self.text_inputs(part, "image", *columns) | {"features": self.setup.features()}

    def vcc_outputs(self, vcc: Stage, part: Part) -> Inputs:
        # The number of concepts is a guess, which only estimates the size on disk.
        concepts = min(self.model.concepts, 2 * self.setup.split.train.distinct_answers)
        return {"vcc": self.outputs(vcc, part, self.image_inputs(part), 2 * part.size * concepts)}

    def acp_outputs(self, acp: Stage | None, part: Part) -> Inputs:
        return {"acp": self.outputs(acp, part, self.text_inputs(part, "question"))} if acp else {}

    def outputs(self, trained: Stage, part: Part, inputs: Inputs, size: int = 0) -> Stage:
        """Return the stage that saves a frozen network's probabilities once for all heads."""
        precision = self.setup.train[trained.name].precision
        arguments = {"trained": trained, "inputs": inputs, "precision": precision}
        function = f"{_INFERENCE}:save_outputs"
        name = f"{trained.name}-outputs"
        stage = Stage(
            name, function, arguments, kind="network", shares_gpu=True, expected_bytes=size
        )
        return in_pieces(stage, part)

    def vcc_design(self) -> dict[str, Any]:
        sizes = self.model.sizes
        return {
            "form": self.model.question,
            "embedding": sizes.embedding,
            "hidden": sizes.vcc,
            "head": sizes.vcc_head,
        }

    def ap_design(self) -> dict[str, Any]:
        model, sizes = self.model, self.model.sizes
        lstm = [sizes.embedding, sizes.acp] if model.cluster_predictor == "lstm" else None
        return {"fusion": model.fusion, "hidden": sizes.ap, "lstm": lstm}

    def vv_design(self) -> dict[str, Any]:
        model, sizes = self.model, self.model.sizes
        lstm = [sizes.embedding, sizes.acp] if model.concept_extractor == "lstm" else None
        return {"fusion": model.fusion, "hidden": sizes.vv, "ce": sizes.ce, "lstm": lstm}
