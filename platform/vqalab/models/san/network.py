"""SAN's network, and training and running it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from vqalab.data.tokens import Tokens
from vqalab.models.classifier import AnswerObjective, Details, lists, load_weights, save_predictions
from vqalab.models.family import Inputs
from vqalab.models.layers import LastState, StackedAttention, linear
from vqalab.models.questions import Batch, Questions
from vqalab.models.san.family import SanSizes
from vqalab.store.artefact import Artefact
from vqalab.store.job import Run
from vqalab.training.loop import fit
from vqalab.training.settings import TrainSettings


class SanNetwork(nn.Module):
    def __init__(self, form: str, sizes: SanSizes, words: int, channels: int, answers: int) -> None:
        super().__init__()
        self.form = form
        self.embed = nn.Embedding(words, sizes.embedding, padding_idx=0)
        self.lstm = LastState(sizes.embedding, sizes.hidden)
        self.attention = StackedAttention(channels, sizes.hidden)
        self.classify = linear(sizes.hidden, answers)

    def forward(self, batch: Batch) -> Tensor:
        return self.look(batch)[0]

    def look(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Logits over the answers, and the last hop's attention."""
        words, lengths = batch.words(self.form)
        question = self.lstm.read(batch.drop(self.embed(words)).tanh(), lengths)
        seen, query, attention = self.attention(question, batch)
        return self.classify(batch.drop(seen + query)), attention

    def described(self, batch: Batch) -> tuple[Tensor, Details]:
        logits, attention = self.look(batch)
        return logits, {"attention": lists(attention.half().cpu().numpy())}


def train_san(
    run: Run,
    settings: TrainSettings,
    train: Inputs,
    validation: Sequence[Inputs],
    form: str,
    sizes: SanSizes,
    answers: Artefact,
    vocabulary: Artefact,
) -> dict[str, Any]:
    words, choices = vocabulary.json("words"), answers.json("answers")
    first, *others = (
        AnswerObjective(_in_vocabulary(inputs, words, run.device), choices)
        for inputs in (train, *validation)
    )
    channels = first.questions.region_shape[1]
    return fit(
        run,
        settings,
        lambda: SanNetwork(form, sizes, len(words), channels, len(choices)),
        first,
        others,
    )


def predict_san(
    run: Run,
    trained: Artefact,
    inputs: Inputs,
    precision: str,
    form: str,
    sizes: SanSizes,
    answers: Artefact,
    vocabulary: Artefact,
) -> None:
    words, choices = vocabulary.json("words"), answers.json("answers")
    questions = _in_vocabulary(inputs, words, run.device)
    network = SanNetwork(form, sizes, len(words), questions.region_shape[1], len(choices))
    load_weights(network, trained, run.device)
    save_predictions(run, questions, choices, precision, network.described)


def numbered_by(vocabulary: Mapping[str, int], questions: Questions) -> None:
    """Give the questions train's word numbers. A word that it lacks becomes the zero vector."""
    own = questions.tokens
    values = np.array([vocabulary.get(word, 0) for word in own.words], np.int32)[own.full.values]
    questions.tokens = Tokens(
        [], replace(own.full, values=values), replace(own.main, values=values)
    )


def _in_vocabulary(inputs: Inputs, words: list[str], device: str) -> Questions:
    questions = Questions(inputs, device)
    numbered_by({word: number for number, word in enumerate(words)}, questions)
    return questions
