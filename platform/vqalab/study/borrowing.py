"""Variants that are rows of other studies, written as `{study: FILE, variant: ID}`.

Such a variant takes that row's settings, and so asks for the same stages. Whatever the other study
has computed in the workspace is then used as it is.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from vqalab.errors import named, nearest_hint
from vqalab.settings import absolute
from vqalab.study.document import Document, block_at
from vqalab.study.recipe import BLOCKS
from vqalab.study.rows import BORROWED_FROM
from vqalab.study.validation import BlockChecker

if TYPE_CHECKING:
    from vqalab.study.study import Study


def with_borrowed_rows(checker: BlockChecker, load: Callable[[Path], "Study | None"]) -> Document:
    """Return the checker's document with the settings of each such variant written out.

    `load` returns the study in a file, or None if that study is being loaded already.
    """
    document, variants = checker.document, block_at(checker.document, "variants")
    borrowing = [name for name in variants if "study" in block_at(variants, name)]
    written = {name: _written_out(name, checker, load) for name in borrowing}
    return document | {"variants": variants | written} if written else document


def _written_out(
    name: str, checker: BlockChecker, load: Callable[[Path], "Study | None"]
) -> Document:
    changes, path = dict(checker.document["variants"][name]), ["variants", name, "study"]
    file, variant = changes.pop("study"), str(changes.pop("variant", name))
    if not isinstance(file, str) or not absolute(file).is_file():
        raise checker.error(path, f"{file} is not a file")
    if (other := load(absolute(file))) is None:
        raise checker.error(path, f"{file} in turn takes a row from this study")
    if variant in other.schema.ensembles:
        cause = f"{variant} is an ensemble; take its members, and list it under `ensembles` here"
        raise checker.error(path, cause)
    if not (rows := [row for row in other.rows if row.variant == variant]):
        hint = nearest_hint(variant, {row.variant for row in other.rows})
        raise checker.error(path, f"{other.name} has no variant '{variant}'; {hint}")
    searched = other.schema.search.space if other.schema.search else ()
    varied = (key for row in rows for key in (*row.point, *filter(row.is_open_to, searched)))
    if unset := [key for key in dict.fromkeys(varied) if key not in changes]:
        raise checker.error(
            path,
            f"{other.name} varies {named(unset)} in its grid or its search; write beside `study` "
            "the value to take of each",
        )
    theirs = rows[0].recipe.checker.document
    # Its answers are scored as those of this study's other rows are.
    blocks = {block: theirs.get(block) or {} for block in BLOCKS if block != "score"}
    origin = {"label": label} if (label := rows[0].variant_label) != variant else {}
    return origin | {BORROWED_FROM: f"{variant} of the study {other.name}"} | blocks | changes
