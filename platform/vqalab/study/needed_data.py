"""Deciding whether a study needs train and validation parts, or only tests.

It is decided for the whole study, so that all of its rows are tested on the same questions.
"""

from dataclasses import replace

from vqalab.data.settings import DataSettings, EvaluationData, Mix, ScoringData
from vqalab.models.imported.families import Predictions
from vqalab.study.recipe import Recipe
from vqalab.study.rows import Row
from vqalab.study.schema import StudySchema

_DIVIDING_KEYS = {
    "test_share", "validation", "validation_share", "train_share", "upsample", "overlap", "like",
}  # fmt: skip
"""Whoever writes one of these keys of `data` means the data to have a train part."""


def with_needed_data(rows: list[Row], schema: StudySchema) -> list[Row]:
    """Return the rows, with their data only tested on if nothing learns or chooses by it."""
    fits_weights = any(ensemble.combine == "fitted" for ensemble in schema.ensembles.values())
    if not (schema.search or fits_weights or any(_needs_train(row.recipe) for row in rows)):
        only_files = all(isinstance(row.recipe.model, Predictions) for row in rows)
        return [replace(row, recipe=_only_testing(row.recipe, only_files)) for row in rows]
    for row in rows:
        if not any(dataset.is_trained for dataset in row.recipe.data.datasets):
            cause = "one dataset must be trained on, unless no row trains, has shots or is swept"
            raise row.recipe.checker.error(["data"], cause)
    return rows


def _needs_train(recipe: Recipe) -> bool:
    """Whether the model reads train, a sweep needs validation, or `data` asks for those parts."""
    routes = recipe.model.routes(recipe.decode.named_tasks)
    sweeps = len(routes) > 1 or any(len(recipe.decode.of(t)) > 1 for t in recipe.decoded_tasks)
    return recipe.model.needs_train() or sweeps or any(map(_asks_for_train, recipe.data.datasets))


def _asks_for_train(dataset: DataSettings) -> bool:
    given = dataset.model_dump(exclude_unset=True, exclude_none=True)
    return bool(given.keys() & _DIVIDING_KEYS) or given.get("use", "test") != "test"


def _only_testing(recipe: Recipe, only_files: bool) -> Recipe:
    def kind(dataset: DataSettings) -> type[EvaluationData]:
        # A new split is made by the images' content. Named images are for the report's examples.
        has_images = dataset.resplit or dataset.images or dataset.format == "shapes"
        return ScoringData if only_files and not has_images else EvaluationData

    data, names = recipe.data, DataSettings.model_fields.keys()
    datasets = tuple(
        kind(dataset).model_construct(
            dataset.model_fields_set & names, **{name: getattr(dataset, name) for name in names}
        )
        for dataset in data.datasets
    )
    return replace(recipe, data=Mix(data.names, datasets) if isinstance(data, Mix) else datasets[0])
