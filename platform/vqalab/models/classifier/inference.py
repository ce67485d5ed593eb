"""Running any trained model that scores a fixed list of answers, and saving its predictions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from vqalab.devices.model_cache import cached_model
from vqalab.devices.precision import autocast
from vqalab.devices.splitting import BatchSplitter
from vqalab.models.classifier.batch import fields_read_by
from vqalab.models.classifier.objectives import DEBIASING_HEAD
from vqalab.models.classifier.questions import Questions
from vqalab.models.classifier.stored import StoredQuestions
from vqalab.models.classifier_family import PREDICTION_BATCH
from vqalab.models.ensemble.distribution import ALTERNATIVES, DISTRIBUTIONS
from vqalab.models.losses import as_output
from vqalab.store.arrays import ArrayWriter, TableWriter
from vqalab.store.artefact import Artefact
from vqalab.store.row_pieces import ALL_ROWS, RowRange
from vqalab.store.work_item import ExecutionOptions, StageRun
from vqalab.training.loop import WEIGHTS

Columns = dict[str, Any]
"""Some columns of a batch's predictions, each a list or an array."""

PredictRows = Callable[[Questions, np.ndarray], tuple[Tensor, Columns]]
"""A function that gives the logits of some rows of the questions, and any further columns."""


def load_weights(network: nn.Module, trained: Artefact, device: str) -> Any:
    """Return `network` with its trained weights and without any debiasing head, in eval mode."""
    saved, head = load_file(trained / WEIGHTS), f"{DEBIASING_HEAD}."
    network.load_state_dict({name: saved[name] for name in saved if not name.startswith(head)})
    return network.to(device).eval()


def kept_between_pieces[Loaded](
    piece: RowRange, trained: Iterable[Artefact], others: object, load: Callable[[], Loaded]
) -> Loaded:
    """Return `load()`, which reads only the weights in `trained`, and `others`.

    A stage that is not split keeps nothing, since freeing a small network costs more than loading.
    """
    key = [(artefact, artefact.weights_digest) for artefact in trained], others
    return cached_model(None if piece == ALL_ROWS else key, load)


def load_vocabulary(tokens: Artefact) -> dict[str, int]:
    return {word: word_id for word_id, word in enumerate(tokens.json("words"))}


def run_network(
    network: nn.Module, questions: Questions, rows: np.ndarray
) -> tuple[Tensor, Columns]:
    """Return a network's logits for `rows`, and its attention as a column if it gives any."""
    output = as_output(network(questions.batch(rows, fields_read_by(network))))
    if output.attention is None:
        return output.logits, {}
    return output.logits, {"attention": list_column(output.attention.half().cpu().numpy())}


def within_memory[Result](
    options: ExecutionOptions,
    compute: Callable[[np.ndarray], Result],
    batches: Iterable[np.ndarray],
) -> Iterator[Result]:
    """Yield `compute(rows)` for each batch, or for its parts if it does not fit into the GPU."""
    # A stage that shares its GPU starts again alone, so that its rounding is always the same.
    if options.shares_gpu_by_default:
        return map(compute, batches)
    splitter = BatchSplitter()
    return (result for rows in batches for result in splitter.map_parts(compute, rows))


def save_predictions(
    run: StageRun,
    questions: StoredQuestions,
    answers: Sequence[str],
    precision: str,
    predict: PredictRows,
    batch_size: int = PREDICTION_BATCH,
    piece: RowRange = ALL_ROWS,
) -> None:
    """Save each question's best answers, its whole distribution, and the columns of `predict`."""
    answer_names, ids = pa.array(answers), questions.table["id"]
    batches = questions.in_order(batch_size, piece)
    distributions = ArrayWriter(run.output / DISTRIBUTIONS, sum(map(len, batches)))
    writer = TableWriter(run.output / "predictions.parquet")

    def compute(rows: np.ndarray) -> tuple[pa.Table, np.ndarray]:
        logits, details = predict(questions, rows)
        columns, log_probabilities = rank_answers(logits, answer_names)
        return pa.table({"id": ids.take(rows)} | columns | details), log_probabilities

    with writer, torch.inference_mode(), autocast(run.device, precision):
        for table, log_probabilities in within_memory(run.options, compute, batches):
            distributions.append(log_probabilities)
            writer.append(table)
    run.output.save_json("answers", answers)


def rank_answers(logits: Tensor, answers: pa.Array) -> tuple[Columns, np.ndarray]:
    """Return the columns of a batch's best answers, and its log-probabilities in float16."""
    log_probabilities = logits.float().log_softmax(1).cpu()
    confidences, indices = _top_k(log_probabilities.exp().numpy())
    columns = {
        "answer": answers.take(indices[:, 0].copy()),
        "confidence": confidences[:, 0].copy(),
        "top_answers": name_list_column(answers, indices),
        "top_confidences": list_column(confidences),
    }
    return columns, log_probabilities.half().numpy()


def _top_k(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's largest values and their indices, overwriting those values.

    Sorting is slower, and `torch.topk` breaks ties differently from validation's `argmax`.
    """
    rows, values, indices = np.arange(len(probabilities)), [], []
    for _ in range(min(ALTERNATIVES, probabilities.shape[1])):
        best = probabilities.argmax(1)
        indices.append(best)
        values.append(probabilities[rows, best])
        probabilities[rows, best] = -1
    return np.stack(values, 1), np.stack(indices, 1)


def list_column(matrix: np.ndarray) -> pa.Array:
    """Return an Arrow column that holds each row of `matrix` as a list."""
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])


def name_list_column(names: pa.Array, indices: np.ndarray) -> pa.Array:
    """Return an Arrow column that lists the `names` at each row of `indices`."""
    return pa.FixedSizeListArray.from_arrays(names.take(indices.ravel()), indices.shape[1])
