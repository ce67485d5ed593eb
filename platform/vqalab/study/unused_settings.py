"""Refusing settings that would change no result, though their author expects them to."""

from collections.abc import Collection, Iterator, Sequence

from vqalab.errors import InputError
from vqalab.models.registry import FAMILIES
from vqalab.study.document import Document, block_at, has_key, is_within, overlay, place_of
from vqalab.study.recipe import BLOCKS, Recipe, RecipeReader, stage_blocks
from vqalab.study.rows import Row
from vqalab.study.validation import BlockChecker


def require_settings_used(
    rows: Sequence[Row], checker: BlockChecker, reader: RecipeReader, overrides: Sequence[str]
) -> None:
    """Refuse any setting of the file, a variant, the grid or `--set` that has no effect."""
    written_here = [row for row in rows if not row.borrowed_from]
    _check_stage_names(written_here)
    _check_decoded_tasks(written_here)
    for row in written_here:
        _check_row_settings(row, checker)
    _check_study_settings(rows, checker, reader, overrides)


def require_unshadowed(
    key: str, searched: Collection[str], rows: Sequence[Row], checker: BlockChecker
) -> None:
    """Refuse a search over a key such as `train.lr` while `train.vcc.lr` stays fixed.

    The search would report a best value that this stage never trained with.
    """
    for row in rows:
        for fixed in shadows(row, key):
            if row.is_open_to(key) and row.is_open_to(fixed) and fixed not in searched:
                raise checker.error(
                    ["search", "space", key],
                    f"would not reach {fixed.split('.')[1]}, which has {fixed}; remove that, or "
                    "search each stage's own key",
                )


def shadows(row: Row, key: str) -> list[str]:
    """Return the row's keys that override `key` in a stage, as `train.vcc.lr` does `train.lr`."""
    return [k for k in _stage_keys(row.recipe, key) if has_key(row.recipe.checker.document, k)]


def _check_stage_names(rows: Sequence[Row]) -> None:
    """Refuse `train.NAME` for an unknown stage. A variant may name only stages that it trains."""
    known = {name for row in rows for name in row.recipe.train}
    defaults = (family.model_construct() for family in FAMILIES.values())
    known |= {name for family in defaults for name in family.trained_stages()}
    for row in rows:
        for name in stage_blocks(row.recipe.checker.document):
            valid = row.recipe.train if row.variant_sets(f"train.{name}") else known
            if name not in valid:
                raise row.recipe.checker.unknown_key(["train", name], valid)


def _check_decoded_tasks(rows: Sequence[Row]) -> None:
    """Refuse `decode.TASK` unless some row decodes the task, or else the variant that sets it."""
    decoded = {task for row in rows for task in row.recipe.decoded_tasks}
    for row in rows:
        for task in row.recipe.decode.named_tasks:
            valid = row.recipe.decoded_tasks if row.variant_sets(f"decode.{task}") else decoded
            if task not in valid:
                cause = "has no effect, because no model here decodes this task"
                raise row.recipe.checker.error(["decode", task], cause)


def _check_row_settings(row: Row, checker: BlockChecker) -> None:
    """Refuse what the row's variant or its point of the grid sets in vain."""
    for key in _dotted_keys(overlay({}, row.variant_settings)):
        if not _uses(row.recipe, key):
            cause = f"has no effect on {row.label} as it is set up"
            raise row.recipe.checker.error(key.split("."), cause)
    for key in row.point:
        if not _uses(row.recipe, key) and shadows(row, key):
            cause = f"has no effect on {row.variant_label}, whose stages all set it themselves"
            raise checker.error(["grid", key], cause)


def _check_study_settings(
    rows: Sequence[Row], checker: BlockChecker, reader: RecipeReader, overrides: Sequence[str]
) -> None:
    """Refuse what `--set` or the top level of the file sets, but no row uses.

    A setting may go unused if it came through `extends`, or if an option has changed the rows.
    """
    study = checker.document
    rows_changed = any(text.strip().startswith(("variants", "model", "grid")) for text in overrides)
    for key in _dotted_keys(study):
        place = place_of(study, key.split(".")) or ""
        if place.startswith("--set"):
            is_used = any(_inherits(row, key) and _uses(row.recipe, key) for row in rows)
        elif place.partition(", line ")[0] == checker.source and not rows_changed:
            is_used = any(_uses(row.recipe, key) for row in rows) or _base_uses(study, key, reader)
        else:
            continue
        if not is_used:
            cause = "no row has this setting"
            if any(row.recipe.has_setting(key) for row in rows):
                cause = "every row that has it overrides it"
            raise checker.error(key.split("."), f"has no effect, because {cause}")


def _uses(recipe: Recipe, key: str) -> bool:
    """Whether the value of the dotted `key` reaches the recipe's model or any of its stages."""
    block, *names = key.split(".")
    if block in ("data", "decode") or key == "model.family":  # These have separate checks.
        return True
    if block != "train":
        # Only the first name counts. Below it there may be free-form keys, such as a processor's.
        return recipe.has_setting(".".join([block, *names[:1]]))
    if len(names) != 1:
        return recipe.has_setting(key)
    # A setting for all stages is used if some stage reads it and does not override it.
    document = recipe.checker.document
    return any(recipe.has_setting(k) and not has_key(document, k) for k in _stage_keys(recipe, key))


def _base_uses(study: Document, key: str, reader: RecipeReader) -> bool:
    """Whether the study's base model uses `key`, though every variant may replace that model."""
    if key.startswith("train.") and key.count(".") > 1:  # A stage's setting needs a real row.
        return False
    try:
        return _uses(reader.read({name: study[name] for name in BLOCKS if name in study}), key)
    except InputError:  # The base is incomplete without a variant.
        return False


def _inherits(row: Row, key: str) -> bool:
    """Whether neither the row's variant nor the grid replaces the study's value of `key`."""
    return not is_within(key, [*row.variant_settings, *row.point])


def _stage_keys(recipe: Recipe, key: str) -> list[str]:
    """Return `train.STAGE.lr` for each trained stage, given a key such as `train.lr`."""
    block, *names = key.split(".")
    if block != "train" or len(names) != 1:
        return []
    return [f"train.{stage}.{names[0]}" for stage in recipe.train]


def _dotted_keys(document: Document) -> Iterator[str]:
    """Yield the dotted key of every value inside the blocks that set up a model."""

    def keys_in(prefix: str, block: Document) -> Iterator[str]:
        for name, value in block.items():
            if isinstance(value, dict):
                yield from keys_in(f"{prefix}.{name}", value)
            else:
                yield f"{prefix}.{name}"

    for name in BLOCKS:
        yield from keys_in(name, block_at(document, name))
