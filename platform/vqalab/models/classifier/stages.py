"""Training, running and serving the network of a `ClassifierFamily`."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from vqalab.devices.precision import prepare_for_inference
from vqalab.models.classifier.inference import Details, lists, load_weights, save_predictions
from vqalab.models.classifier.objectives import AnswerObjective
from vqalab.models.classifier.predictor import ClassifierPredictor, word_vectors_of
from vqalab.models.classifier.questions import Batch, Questions
from vqalab.models.classifier_family import ClassifierFamily, Shape
from vqalab.models.family import Inputs
from vqalab.models.losses import Output
from vqalab.models.predictor import Predictor, SharedModels
from vqalab.models.registry import FAMILIES
from vqalab.store.artefact import Artefact
from vqalab.store.work_item import StageRun
from vqalab.training.loop import fit
from vqalab.training.settings import TrainSettings


def train_classifier(
    run: StageRun,
    settings: TrainSettings,
    train: Inputs,
    validation: Sequence[Inputs],
    family: ClassifierFamily,
    answers: Artefact,
    vocabulary: Artefact,
) -> dict[str, Any]:
    known, choices = _numbered(vocabulary), answers.json("answers")
    first, *others = (
        AnswerObjective(
            Questions(inputs, run.device, known),
            choices,
            loss=family.loss,
            sigmoid_start=family.sigmoid_start,
        )
        for inputs in (train, *validation)
    )
    shape = _shape(first.questions, choices)
    build = first.debiased(lambda: family.network(shape), family.debias)
    return fit(run, settings, build, first, others) | {"shape": shape._asdict()}


def predict_classifier(
    run: StageRun,
    trained: Artefact,
    inputs: Inputs,
    precision: str,
    family: ClassifierFamily,
    answers: Artefact,
    vocabulary: Artefact,
) -> None:
    questions, choices = (
        Questions(inputs, run.device, _numbered(vocabulary)),
        answers.json("answers"),
    )
    network = load_weights(family.network(_shape(questions, choices)), trained, run.device)
    save_predictions(
        run, questions, choices, precision, _with_details(network), family.prediction_batch
    )


def load(
    host: SharedModels, name: str, family: dict[str, Any], trained: Artefact, **rest: Any
) -> Predictor:
    # Its path to word vectors is empty, which must not be taken for the current folder.
    settings = {key: value for key, value in family.items() if key != "word_vectors"}
    own: Any = FAMILIES[name](**settings)
    return served(host, own.network(Shape(**trained.facts["shape"])), trained, **rest)


def served(
    host: SharedModels,
    network: nn.Module,
    trained: Artefact,
    features: dict[str, Any] | None,
    precision: str,
    answers: Artefact,
    vocabulary: Artefact,
    vectors: Any = None,
) -> Predictor:
    prepare_for_inference(load_weights(network, trained, host.device), precision)
    known, add_vectors = _numbered(vocabulary), vectors and word_vectors_of(host, vectors)

    def prepare(questions: Questions) -> None:
        questions.vocabulary = known
        if add_vectors:
            add_vectors(questions)

    look = _with_details(network)
    return ClassifierPredictor(host, features, answers.json("answers"), precision, look, prepare)


def _with_details(network: nn.Module) -> Callable[[Batch], tuple[Tensor, Details]]:
    def look(batch: Batch) -> tuple[Tensor, Details]:
        output = Output.of(network(batch))
        if output.attention is None:
            return output.logits, {}
        return output.logits, {"attention": lists(output.attention.half().cpu().numpy())}

    return look


def _numbered(vocabulary: Artefact) -> dict[str, int]:
    return {word: number for number, word in enumerate(vocabulary.json("words"))}


def _shape(questions: Questions, answers: Sequence[str]) -> Shape:
    inputs = questions.inputs
    channels = questions.region_shape[1] if "features" in inputs else 0
    width = inputs["vectors"].facts["width"] if "vectors" in inputs else 0
    return Shape(len(questions.vocabulary), len(answers), channels, width)
