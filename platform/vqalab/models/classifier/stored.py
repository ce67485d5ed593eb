"""The builder of batches for questions that are stored in a workspace."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from vqalab.data.tokens import Sequences, Tokens
from vqalab.models.classifier.feature_loader import FeatureLoader
from vqalab.models.classifier.questions import Questions
from vqalab.models.family import Inputs


class StoredQuestions(Questions):
    """One part's questions, read from a stage's inputs. `table` has their ids or labels."""

    def __init__(
        self, inputs: Inputs, device: str, vocabulary: Mapping[str, int] | None = None
    ) -> None:
        super().__init__(Tokens.load(inputs["tokens"]), device, vocabulary)
        self.inputs = inputs
        self.table = inputs["rows"].read().combine_chunks()
        if "vectors" in inputs:
            self.word_vectors = inputs["vectors"].array("vectors")
        if "features" in inputs:
            images = self.table["image"].combine_chunks().dictionary_encode()
            feature_rows = inputs["features"].rows_of(images.dictionary.to_pylist())
            self.images = images.indices.to_numpy()
            self.features = FeatureLoader(inputs["features"].grids, feature_rows, device)

    @cached_property
    def extracted(self) -> Sequences:
        return Sequences.load(self.inputs["extracted"], "extracted")

    def references(self, rows: np.ndarray) -> Iterable[tuple[list[str], list[float] | None]]:
        """Return each row's reference answers, and their weights where the data states them."""
        names = [name for name in ("answers", "weights") if name in self.table.column_names]
        columns = self.table.select(names).take(rows).to_pydict()
        return zip(columns["answers"], columns.get("weights", [None] * len(rows)), strict=True)
