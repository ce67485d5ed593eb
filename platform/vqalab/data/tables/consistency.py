"""Refuse files that could be read without an error, but not as their user expects."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from vqalab.data.tables.columns import Columns
from vqalab.data.tables.rows import IMAGE_COUNT, RowScanner, TableRow
from vqalab.data.tables.splits import usual_name
from vqalab.errors import InputError, named


def require_rows_left(
    rows: Sequence[TableRow], kept: Sequence[TableRow], scanner: RowScanner, source: str
) -> None:
    """Refuse a `where` that empties a split. If it emptied test, a study would test on val."""
    options, examples = scanner.reading.options, scanner.example_values
    for column in options.where:
        if column != IMAGE_COUNT and not examples[column]:
            raise InputError(f"{source}: `where` names '{column}', and no such column has values")
    if emptied := {row.file_split for row in rows} - {row.file_split for row in kept}:
        found = "; ".join(f"{name} has {named([*values])}" for name, values in examples.items())
        within = f" of split {split}" if (split := emptied.pop()) else ""
        raise InputError(f"{source}: no row{within} is left{options.selection}; {found}")


def require_consistent_files(
    rows: Sequence[TableRow], scanner: RowScanner, roles: Mapping[str, str], source: str
) -> None:
    """Refuse splits whose columns have different names, and a split's file that holds several."""
    for split, filled in scanner.filled_by_split.items():
        given = {role: name for role, name in scanner.given.items() if name in filled or not name}
        for role, column in Columns.find(filled, given, (), source).by_role.items():
            expected = roles.get(role, column)
            if column != expected and {column, expected} != {"answer", "answers"}:
                raise InputError(
                    f"{source}: the {role} is in '{expected}', but split {split} has '{column}' "
                    "instead; give both the same name"
                )
    stated = defaultdict(set)
    for row in rows:
        if row.file_split and (name := usual_name(str(row.values.get(roles.get("split", ""))))):
            stated[row.file_split].add(name)
    for split, names in stated.items():
        if len(names) > 1:
            raise InputError(
                f"{source}: the files of {split} hold the splits {named(sorted(names))} in "
                f"'{roles['split']}'; give such a file alone as `path`, or ignore the column with "
                "`columns: {split: null}`"
            )
