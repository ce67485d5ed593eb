"""Running a classifier over a large part in pieces."""

from collections.abc import Callable, Iterable

from vqalab.data.parts import Part
from vqalab.devices.model_cache import cached_model
from vqalab.store.artefact import Artefact
from vqalab.store.row_pieces import ALL_ROWS, RowRange, split_by_rows
from vqalab.store.stage import Stage

PREDICTION_BATCH = 256
# A classifier is so fast that smaller pieces would gain less than joining them costs.
_ROWS_PER_PIECE = 32_768


def in_pieces(stage: Stage, part: Part, batch_size: int = PREDICTION_BATCH) -> Stage:
    """Return a stage that runs over `part` in order, split by rows if the part is large."""
    return split_by_rows(stage, part.size, block=batch_size, least=_ROWS_PER_PIECE)


def kept_between_pieces[Loaded](
    piece: RowRange, trained: Iterable[Artefact], others: object, load: Callable[[], Loaded]
) -> Loaded:
    """Return `load()`, which reads only the weights in `trained`, and `others`.

    A stage that is not split keeps nothing, since freeing a small network costs more than loading.
    """
    key = [(artefact, artefact.weights_digest) for artefact in trained], others
    return cached_model(None if piece == ALL_ROWS else key, load)
