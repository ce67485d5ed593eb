"""Define the options that choose which columns, rows and splits of a table are read."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, field_validator

from vqalab.data.tables.cells import as_list, as_text, column_name
from vqalab.data.tables.columns import NAMES_BY_ROLE
from vqalab.errors import nearest_hint
from vqalab.settings import Settings

SPLITS = ("train", "val", "test")
_ROLE_ALIASES = {"answers": "answer", "explanation": "explanations", "question_id": "id"}


class FrozenDict[Value](dict[str, Value]):
    """A hashable dictionary, which settings need because they are keys of caches."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def _flatten_keys(value: Any, prefix: str = "") -> Any:
    """Restore dotted keys, such as GQA's `types.structural`, which a study file nests."""
    if not isinstance(value, dict):
        return value
    flat: dict[str, Any] = {}
    for key, item in value.items():
        name = prefix + column_name(str(key))
        flat |= _flatten_keys(item, f"{name}.") if isinstance(item, dict) else {name: item}
    return flat


_Column = Annotated[str, AfterValidator(column_name)]
_Wanted = Annotated[
    tuple[str, ...], BeforeValidator(lambda given: [as_text(v, "where") for v in as_list(given)])
]
_Flat = BeforeValidator(_flatten_keys)
_Frozen = AfterValidator(FrozenDict)


class TableOptions(Settings):
    """The keys of a study's `data` block that say how to read a table."""

    columns: Annotated[dict[str, _Column | None], _Flat, _Frozen] = FrozenDict()
    """The column for each role that is not recognised. None leaves a recognised one unread."""
    where: Annotated[dict[str, _Wanted], _Flat, _Frozen] = FrozenDict()
    """Only rows with one of these values in each of these columns are read."""
    slices: Annotated[tuple[_Column, ...], BeforeValidator(as_list)] = ()
    """Accuracy is also given for each value of these columns."""
    splits: Annotated[dict[str, str], _Frozen] = FrozenDict()
    """Which of the dataset's splits serves as train, val and test. Its others are not read."""
    config: str | None = None
    """Which configuration to read, where a dataset in the hub's layout has several."""

    @field_validator("columns")
    @classmethod
    def _check_roles(cls, columns: dict[str, str | None]) -> FrozenDict[str | None]:
        roles = FrozenDict({_ROLE_ALIASES.get(role, role): name for role, name in columns.items()})
        for role in roles:
            if role not in NAMES_BY_ROLE:
                raise ValueError(f"unknown name '{role}'; {nearest_hint(role, NAMES_BY_ROLE)}")
        return roles

    @field_validator("splits")
    @classmethod
    def _check_splits(cls, splits: dict[str, str]) -> dict[str, str]:
        for name in splits:
            if name not in SPLITS:
                raise ValueError(f"its keys are train, val and test, as in `test: {name}`")
        if len(set(splits.values())) < len(splits):
            raise ValueError("one of the dataset's splits is named twice")
        return splits

    @property
    def selection(self) -> str:
        """Return a phrase such as " where lang is en", to follow a dataset's name in a heading."""
        conditions = (f"{column} is {' or '.join(values)}" for column, values in self.where.items())
        return f" where {' and '.join(conditions)}" if self.where else ""

    @property
    def given(self) -> dict[str, Any]:
        """Return the options that are in use."""
        return {name: value for name in TableOptions.model_fields if (value := getattr(self, name))}
