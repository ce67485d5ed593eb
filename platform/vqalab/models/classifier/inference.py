"""Running any trained network that scores a fixed list of answers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from vqalab.devices.precision import autocast
from vqalab.models.classifier.objectives import HEAD
from vqalab.models.classifier.questions import INFERENCE_BATCH, Batch, Questions
from vqalab.models.ensemble.distribution import ALTERNATIVES, DISTRIBUTIONS
from vqalab.store.arrays import ArrayWriter, TableWriter
from vqalab.store.artefact import Artefact
from vqalab.store.work_item import StageRun
from vqalab.training.loop import WEIGHTS

Details = dict[str, Any]
"""More columns for a batch's predictions, each a list or an Arrow array."""


def load_weights(network: nn.Module, trained: Artefact, device: str) -> Any:
    saved = load_file(trained / WEIGHTS)
    network.load_state_dict({n: own for n, own in saved.items() if not n.startswith(f"{HEAD}.")})
    return network.to(device).eval()


def save_predictions(
    run: StageRun,
    questions: Questions,
    answers: Sequence[str],
    precision: str,
    predict: Callable[[Batch], tuple[Tensor, Details]],
    batch_size: int = INFERENCE_BATCH,
) -> None:
    """Save the answers, confidences and details that `predict` gives with its logits."""
    vocabulary = pa.array(answers)
    distributions = ArrayWriter(run.output / DISTRIBUTIONS, len(questions))
    writer = TableWriter(run.output / "predictions.parquet")
    with writer, torch.inference_mode(), autocast(run.device, precision):
        for batch in questions.in_order(batch_size):
            logits, details = predict(batch)
            columns, log_probabilities = described(logits, vocabulary)
            distributions.append(log_probabilities)
            writer.append(
                pa.table({"id": questions.table["id"].take(batch.rows)} | columns | details)
            )
    run.output.save_json("answers", answers)


def described(logits: Tensor, vocabulary: pa.Array) -> tuple[Details, np.ndarray]:
    """The columns of a batch's best answers, and its distributions as they are saved."""
    log_probabilities = logits.float().log_softmax(1).cpu()
    confidences, numbers = _best(log_probabilities.exp().numpy())
    columns = {
        "answer": vocabulary.take(numbers[:, 0].copy()),
        "confidence": confidences[:, 0].copy(),
        "top_answers": named_lists(vocabulary, numbers),
        "top_confidences": lists(confidences),
    }
    return columns, log_probabilities.half().numpy()


def _best(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One at a time: sorting is slower, and `topk` breaks ties unlike the choice of the epoch."""
    rows, values, numbers = np.arange(len(probabilities)), [], []
    for _ in range(min(ALTERNATIVES, probabilities.shape[1])):
        numbers.append(best := probabilities.argmax(1))
        values.append(probabilities[rows, best])
        probabilities[rows, best] = -1
    return np.stack(values, 1), np.stack(numbers, 1)


def lists(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])


def named_lists(names: pa.Array, numbers: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(names.take(numbers.ravel()), numbers.shape[1])
