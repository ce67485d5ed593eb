"""Telling which columns of a file hold the ids and the predictions."""

from collections.abc import Mapping, Sequence

from vqalab.data.formats.records import ID_COLUMNS, column_name
from vqalab.errors import InputError, nearest_hint
from vqalab.store.files import File

# COCO's caption format has no field for a question, so its `image_id` is used for that.
IDS = (*ID_COLUMNS, "image_id")
_PREDICTED = {
    "text": ("prediction", "pred", "predicted", "output", "response", "model_output", "generated"),
    "answer": ("predicted_answer", "pred_answer", "model_answer", "generated_answer"),
    "choice": ("predicted_choice", "pred_choice"),
    "explanation": ("predicted_explanation", "pred_explanation", "generated_explanation"),
}
# Beside any of the above, these hold the references.
_PLAIN = {
    "text": ("caption", "text"),
    "answer": ("direct_answer", "answer"),
    "choice": ("multiple_choice", "choice"),
    "explanation": ("explanation", "rationale"),
}
VCR_SCORES = tuple(f"answer_{number}" for number in range(4))


def find_columns(
    file: File, names: set[str], text: str | None, column: str | None
) -> tuple[str, dict[str, str]]:
    """The id's column, and the column of each field."""

    def among(aliases: Mapping[str, Sequence[str]]) -> dict[str, str]:
        found = {field: [name for name in own if name in names] for field, own in aliases.items()}
        return {field: own[0] for field, own in found.items() if own}

    id_column = next((name for name in IDS if name in names), None)
    columns = among(_PREDICTED) or among(_PLAIN)
    if column:
        if (name := column_name(column)) not in names:
            raise InputError(f"{file}: no column '{column}'; {nearest_hint(name, names)}")
        columns = {"text": name}
    elif text and "text" not in columns:
        if len(columns) > 1:
            raise InputError(f"{file}: --text has no effect, since its columns say what they hold")
        columns = dict(zip(["text"], columns.values(), strict=False))
    if names >= set(VCR_SCORES) and not column and not among(_PREDICTED):
        columns = {"choice": VCR_SCORES[0]}
    if id_column is None or not columns:
        raise InputError(
            f"{file}: needs an id (question_id or id) and a prediction (answer, multiple_choice, "
            f"explanation, caption or a --column); it has {', '.join(sorted(names))[:200]}"
        )
    return id_column, columns
