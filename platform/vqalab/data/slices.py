"""Grouping questions by the values of a further column, such as SLAKE's OPEN and CLOSED."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Slices = dict[str, dict[str, np.ndarray]]
"""The row indices of each slice, by column and then by value."""
_BLANK = "(blank)"


def slices_of(labels: pa.Table, columns: Sequence[str]) -> Slices:
    """Return the rows that have each value of each of `columns`.

    Values that differ only in letter case are one slice, under their commonest spelling.
    """
    slices = {}
    for index, column in enumerate(columns):
        values = pc.list_element(labels["slices"], index).to_pylist()
        spellings = {v.casefold(): v or _BLANK for v, _ in reversed(Counter(values).most_common())}
        rows = defaultdict(list)
        for row, value in enumerate(values):
            rows[value.casefold()].append(row)
        slices[column] = {spellings[value]: np.array(rows[value]) for value in sorted(rows)}
    return slices
