"""Refusing settings that would change no result, though their author expects them to."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from vqalab.errors import InputError
from vqalab.models.registry import FAMILIES
from vqalab.study.document import Document, has, overlaid, place_of
from vqalab.study.recipe import BLOCKS, Recipe, RecipeReader, stage_blocks
from vqalab.study.rows import Row
from vqalab.study.validation import Checker

_OPTION = "--set"
_OWN = "whose stages all set it themselves"


def require_reached(
    rows: Sequence[Row], checker: Checker, reader: RecipeReader, overrides: Sequence[str]
) -> None:
    _require_known_stages(rows, checker)
    _require_decoded(rows, checker)
    for row in rows:
        for key in _keys_in(overlaid({}, row.own)):
            if not _uses(row.recipe, key):
                raise Checker(row.recipe.document, checker.source).error(
                    key.split("."), f"has no effect on {row.label} as it is set up"
                )
        for key in row.point:
            if not _uses(row.recipe, key) and shadows(row, key):
                raise checker.error(["grid", key], f"has no effect on {row.variant_label}, {_OWN}")
    study = checker.document
    # Options that change the rows may leave some of the file's settings unused; so may `extends`.
    is_reshaped = any(text.strip().startswith(("variants", "model", "grid")) for text in overrides)
    for key in _keys_in(study):
        place = place_of(study, key.split(".")) or checker.source
        if _is_option(study, key):
            is_used = any(_gets(row, key) and _uses(row.recipe, key) for row in rows)
        elif place.startswith(f"{checker.source},") and not is_reshaped:
            is_used = any(_uses(row.recipe, key) for row in rows) or _is_default(key, study, reader)
        else:
            continue
        if not is_used:
            cause = "no row has this setting"
            if any(row.recipe.offers(key) for row in rows):
                cause = "every row that has it overrides it"
            raise checker.error(key.split("."), f"has no effect, because {cause}")


def require_unshadowed(
    key: str, searched: Collection[str], rows: Sequence[Row], checker: Checker
) -> None:
    """A search would report a value of `train.lr` that a stage with its own never got."""
    for row in rows:
        for fixed in shadows(row, key):
            if row.is_open_to(key) and row.is_open_to(fixed) and fixed not in searched:
                raise checker.error(
                    ["search", "space", key],
                    f"would not reach {fixed.split('.')[1]}, which has {fixed}; remove that, or "
                    "search each stage's own key",
                )


def shadows(row: Row, key: str) -> list[str]:
    """The keys in stages' own blocks that override `key` of `train`."""
    return [
        stage_key
        for stage_key in _for_each_stage(row.recipe, key)
        if has(row.recipe.document, stage_key)
    ]


def _for_each_stage(recipe: Recipe, key: str) -> list[str]:
    block, *names = key.split(".")
    is_general = block == "train" and len(names) == 1
    return [f"train.{stage}.{names[0]}" for stage in recipe.train] if is_general else []


def _uses(recipe: Recipe, key: str) -> bool:
    block, *names = key.split(".")
    if block in ("data", "decode") or key == "model.family":  # which are checked on their own
        return True
    if block == "train" and len(names) == 1:
        specific = _for_each_stage(recipe, key)
        return any(
            recipe.offers(stage_key) and not has(recipe.document, stage_key)
            for stage_key in specific
        )
    # Below a setting there may be free-form keys, such as a processor's.
    return recipe.offers(key if block == "train" else ".".join([block, *names[:1]]))


def _gets(row: Row, key: str) -> bool:
    """Whether neither the variant nor the grid replaces the study's value."""
    return not any(f"{key}.".startswith(f"{changed}.") for changed in (*row.own, *row.point))


def _is_default(key: str, study: Document, reader: RecipeReader) -> bool:
    """A setting of the study's base model, which every variant is free to replace."""
    if key.startswith("train.") and key.count(".") > 1:
        return False
    try:
        return _uses(reader.read({name: study[name] for name in BLOCKS if name in study}), key)
    except InputError:  # only the variants complete it
        return False


def _is_option(study: Document, key: str) -> bool:
    return (place_of(study, key.split(".")) or "").startswith(_OPTION)


def _keys_in(document: Document) -> Iterator[str]:
    def below(key: str, value: Any) -> Iterator[str]:
        if isinstance(value, dict):
            for name, item in value.items():
                yield from below(f"{key}.{name}", item)
        elif "." in key:
            yield key

    for block in BLOCKS:
        yield from below(block, document.get(block))


def _require_known_stages(rows: Sequence[Row], checker: Checker) -> None:
    stages = {name for row in rows for name in row.recipe.train}
    stages |= {name for family in FAMILIES.values() for name in family().trained_stages()}
    for row in rows:
        for name in stage_blocks(row.recipe.document):
            valid = row.recipe.train if has(overlaid({}, row.own), f"train.{name}") else stages
            if name not in valid:
                raise Checker(row.recipe.document, checker.source).unknown(["train", name], valid)


def _require_decoded(rows: Sequence[Row], checker: Checker) -> None:
    """A row may leave the study's own `decode` unused, as long as another uses it."""
    decoded = {task for row in rows for task in row.recipe.decoded_tasks}
    for row in rows:
        for task in row.recipe.decode.named_tasks:
            is_own = has(overlaid({}, row.own), f"decode.{task}")
            if task not in (row.recipe.decoded_tasks if is_own else decoded):
                raise Checker(row.recipe.document, checker.source).error(
                    ["decode", task], "has no effect, because no model here decodes this task"
                )
