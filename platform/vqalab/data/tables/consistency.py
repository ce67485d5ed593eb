"""Refusing files that would be read without a fault, and yet not as their user expects."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from vqalab.data.tables.columns import Columns
from vqalab.data.tables.options import TableOptions
from vqalab.data.tables.rows import IMAGE_COUNT, Row, RowReader
from vqalab.data.tables.splits import usual_name
from vqalab.errors import InputError, named


def require_rows_left(
    rows: Sequence[Row], kept: Sequence[Row], first: RowReader, options: TableOptions, source: str
) -> None:
    """If `where` emptied test, a study would test on val."""
    for column in (column for column in options.where if column != IMAGE_COUNT):
        if not first.seen[column]:
            raise InputError(f"{source}: `where` names '{column}', and no such column has values")
    for split in {row.file_split for row in rows} - {row.file_split for row in kept}:
        found = "; ".join(f"{name} has {named([*values])}" for name, values in first.seen.items())
        within = f" of split {split}" if split else ""
        raise InputError(f"{source}: no row{within} is left{options.selection}; {found}")


def require_alike_files(
    rows: Sequence[Row], first: RowReader, roles: Mapping[str, str], source: str
) -> None:
    for split, filled in first.filled_by_split.items():
        given = {role: name for role, name in first.given.items() if name in filled or not name}
        for role, column in Columns.find(filled, given, (), source).by_role.items():
            if (
                role in roles
                and {column, roles[role]} - {"answer", "answers"}
                and column != roles[role]
            ):
                raise InputError(
                    f"{source}: the {role} is in '{roles[role]}', but split {split} has '{column}' "
                    "instead; give both the same name"
                )
    stated = defaultdict(set)
    for row in (row for row in rows if row.file_split):
        stated[row.file_split].add(usual_name(str(row.values.get(roles.get("split", "")))))
    for split, names in stated.items():
        if len(splits := sorted(filter(None, names))) > 1:
            raise InputError(
                f"{source}: the files of {split} hold the splits {named(splits)} in "
                f"'{roles['split']}'; give such a file alone as `path`, or ignore the column with "
                "`columns: {split: null}`"
            )
