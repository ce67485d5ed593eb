"""The stages that train and run the network of a `ClassifierFamily`."""

from collections.abc import Mapping, Sequence, Sized
from functools import partial
from typing import Any

from vqalab.models.classifier import inference
from vqalab.models.classifier.objectives import AnswerObjective
from vqalab.models.classifier.start_from import continued_network
from vqalab.models.classifier.stored import StoredQuestions
from vqalab.models.classifier_family import ClassifierFamily, Shape
from vqalab.models.family import Inputs
from vqalab.store.artefact import Artefact
from vqalab.store.row_pieces import ALL_ROWS, RowRange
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
    start: Mapping[str, Artefact] | None = None,
) -> dict[str, Any]:
    """Train the family's network. The facts record its `Shape`, from which a bundle rebuilds it.

    `start` holds the `weights`, `words` and `answers` of a bundle to continue from.
    """
    word_ids, names = inference.load_vocabulary(vocabulary), answers.json("answers")
    parts = [StoredQuestions(inputs, run.device, word_ids) for inputs in (train, *validation)]
    objective, *validators = (
        AnswerObjective(questions, names, family.loss, family.sigmoid_start) for questions in parts
    )
    shape = _shape(train, word_ids, names)
    network = partial(family.network, shape)
    if start:
        lists = {"words": list(word_ids), "answers": names}
        network = partial(continued_network, family.network, shape, lists, start)
    build = partial(objective.build_with_head, network, family.debias)
    return fit(run, settings, build, objective, validators) | {"shape": shape._asdict()}


def predict_classifier(
    run: StageRun,
    trained: Artefact,
    inputs: Inputs,
    precision: str,
    family: ClassifierFamily,
    answers: Artefact,
    vocabulary: Artefact,
    piece: RowRange = ALL_ROWS,
) -> None:
    """Save the trained network's predictions for one part."""
    word_ids, names = inference.load_vocabulary(vocabulary), answers.json("answers")

    def load() -> tuple[Any, StoredQuestions]:
        network = family.network(_shape(inputs, word_ids, names))
        questions = StoredQuestions(inputs, run.device, word_ids)
        return inference.load_weights(network, trained, run.device), questions

    others = inputs, family, answers, vocabulary, run.device
    network, questions = inference.kept_between_pieces(piece, [trained], others, load)
    predict, batch_size = partial(inference.run_network, network), family.prediction_batch
    inference.save_predictions(run, questions, names, precision, predict, batch_size, piece)


def _shape(inputs: Inputs, words: Sized, answers: Sized) -> Shape:
    channels = inputs["features"].grids.row_shape[1] if "features" in inputs else 0
    width = inputs["vectors"].facts["width"] if "vectors" in inputs else 0
    return Shape(len(words), len(answers), channels, width)
