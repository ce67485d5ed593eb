"""What a user can say about a table: which columns, rows and splits to read."""

from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, field_validator

from vqalab.data.tables.cells import as_text, column_name
from vqalab.data.tables.columns import SPELLINGS
from vqalab.errors import nearest_hint
from vqalab.settings import Settings

SPLITS = ("train", "val", "test")
_SINGULARS = {"answers": "answer", "explanation": "explanations", "question_id": "id"}
_Value = TypeVar("_Value")


class FrozenDict(dict[str, _Value]):
    """Settings are keys of caches, so their mappings must be hashable."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def _by_column(value: Any, above: str = "") -> Any:
    """A study file turns a dotted key, such as GQA's `types.structural`, into nested ones."""
    if not isinstance(value, dict):
        return value
    flat: dict[str, Any] = {}
    for key, item in value.items():
        name = above + column_name(str(key))
        flat |= _by_column(item, f"{name}.") if isinstance(item, dict) else {name: item}
    return flat


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple | set) else [value]


_Column = Annotated[str, AfterValidator(column_name)]
_Wanted = Annotated[
    tuple[str, ...], BeforeValidator(lambda given: [as_text(v, "where") for v in _as_list(given)])
]
_Frozen = AfterValidator(FrozenDict)


class TableOptions(Settings):
    columns: Annotated[dict[str, _Column | None], BeforeValidator(_by_column), _Frozen] = (
        FrozenDict()
    )
    """The column for each role that is not recognised. None leaves a recognised one unread."""
    where: Annotated[dict[str, _Wanted], BeforeValidator(_by_column), _Frozen] = FrozenDict()
    """Only rows with one of these values in each of these columns are read."""
    slices: Annotated[tuple[_Column, ...], BeforeValidator(_as_list)] = ()
    """Accuracy is also given for each value of these columns."""
    splits: Annotated[dict[str, str], _Frozen] = FrozenDict()
    """Which of the dataset's splits serves as train, val and test. Its others are not read."""
    config: str | None = None
    """Of a dataset in the hub's layout that has several."""

    @field_validator("columns")
    @classmethod
    def _of_known_roles(cls, columns: dict[str, str | None]) -> FrozenDict[str | None]:
        roles = FrozenDict({_SINGULARS.get(role, role): name for role, name in columns.items()})
        for role in roles.keys() - SPELLINGS.keys():
            raise ValueError(f"unknown name '{role}'; {nearest_hint(role, SPELLINGS)}")
        return roles

    @field_validator("splits")
    @classmethod
    def _of_our_splits(cls, splits: dict[str, str]) -> dict[str, str]:
        for name in splits.keys() - SPLITS:
            raise ValueError(f"its keys are train, val and test, as in `test: {name}`")
        if len(set(splits.values())) < len(splits):
            raise ValueError("one of the dataset's splits is named twice")
        return splits

    @property
    def selection(self) -> str:
        """To follow a dataset's name in a heading."""
        conditions = (f"{column} is {' or '.join(values)}" for column, values in self.where.items())
        return f" where {' and '.join(conditions)}" if self.where else ""

    @property
    def given(self) -> dict[str, Any]:
        """The options that are in use."""
        return {name: value for name in TableOptions.model_fields if (value := getattr(self, name))}
