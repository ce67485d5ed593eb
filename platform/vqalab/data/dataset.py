"""From a study's `data` block to a split dataset. All of this runs before Ray starts.

`Dataset.read` turns the dataset's files into a table of questions and checks every image that
they name. `Dataset.split` then divides the questions into train, validation and test.

What was read is recorded in the run's input snapshot. A machine that lacks the files recalls the
dataset from that record, and so arrives at the same keys and finds the same stored results.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, truediv
from pathlib import Path
from typing import Any

from vqalab.data.formats import shapes
from vqalab.data.image_checks import ImageChecker
from vqalab.data.images import ImageSet
from vqalab.data.parts import Split
from vqalab.data.read_stage import HashedFiles, hash_files, map_files, read_stage
from vqalab.data.schema import distinct, drop_unanswered
from vqalab.data.settings import DataSettings
from vqalab.data.source import Source
from vqalab.data.splits import make_parts, make_test_part, select_test_questions
from vqalab.data.tables.embedded import is_embedded, packed_file
from vqalab.data.tables.files import has_csv
from vqalab.errors import InputError
from vqalab.store.artefact import Artefact
from vqalab.store.files import File, HashedFile
from vqalab.store.integrity import DamagedError
from vqalab.store.keys import added_later
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Stage

DEFAULT_VALIDATION_SHARE = 0.1
MAX_VALIDATION_QUESTIONS = 8000
"""The default cap. This many give an accuracy to about half a point; more are better trained on."""
_NAME_THE_FOLDER = "`data.images` names the folder of the images."
_SKIP_THEM = "`data.missing_images: skip` leaves out the questions whose image is missing."


@dataclass(frozen=True)
class Dataset:
    """A dataset whose questions have been read and whose images have been checked."""

    questions: Stage
    """The stage whose artefact holds the table of questions."""
    files: HashedFiles
    """The files that the questions were read from. Generated data has none."""
    images: ImageSet
    with_unlabelled: bool
    """Whether the questions without answers are to be answered, for a leaderboard."""
    notes: Sequence[str]
    """What to tell the user about guesses that were made and questions that were left out."""

    @classmethod
    def read(
        cls, settings: DataSettings, context: PlanContext, prompt_columns: tuple[str, ...] = ()
    ) -> "Dataset":
        """Read or generate a dataset, or recall it from the snapshot where its files are absent.

        A table also keeps its `prompt_columns`.
        """
        if prompt_columns and not settings.is_table:
            raise InputError(
                f"model.prompts: format {settings.format} has no column '{prompt_columns[0]}'; "
                "only a table has further columns"
            )
        if settings.path is None:
            return _generate_shapes(settings, context)

        def read_record(earlier: dict[str, Any] | None) -> dict[str, Any]:
            recalled = _from_record(earlier, settings, context, prompt_columns) if earlier else None
            return _to_record(_read_files(settings, context, prompt_columns, recalled))

        # The snapshot files a record under the places read and the settings that affect reading.
        # A setting that is not in use is left out, as in the snapshots that workspaces hold.
        paths = settings.path if isinstance(settings.path, dict) else {"": settings.path}
        places = [*filter(None, (*paths.values(), settings.images))]
        leaderboard = settings.leaderboard and settings.is_tested
        role: list[object] = [settings.format, settings.needs_splitting, leaderboard]
        role += filter(None, (settings.given, *paths, settings.missing_images == "skip"))
        role += [prompt_columns] if prompt_columns else []
        role += (
            ["unlabelled"] if settings.wants_leaderboard and not settings.needs_splitting else []
        )
        role += [] if settings.needs_images else ["no images"]
        record = context.snapshot.merged(places, role, read_record)
        return _from_record(record, settings, context, prompt_columns)

    @property
    def is_csv(self) -> bool:
        """Whether any of the questions come from delimited text, whose values have no types."""
        return has_csv(map_files(attrgetter("file"), self.files))

    def split(self, settings: DataSettings, seed: int, context: PlanContext) -> Split:
        """Divide the questions into parts, or take only the test part of a test-only dataset."""
        arguments: dict[str, Any] = {
            "source": self.questions,
            "images": self.images,
            "clean_answers": settings.is_table,
            **added_later("limit", settings.limit, old_value=None),
        }
        if not settings.needs_splitting:
            if settings.wants_leaderboard:
                arguments["with_unlabelled"] = self.with_unlabelled
            return Split(context.compute(Stage("split", make_test_part, arguments)))
        is_ordinary = settings.has_changing_priors and settings.validation == "ordinary"
        max_validation = None if settings.validation_share else MAX_VALIDATION_QUESTIONS
        arguments |= {
            "with_unlabelled": self.with_unlabelled,
            "resplit": settings.resplit,
            "changing_priors": settings.has_changing_priors,
            "test_share": settings.test_share,
            "validation_share": settings.validation_share or DEFAULT_VALIDATION_SHARE,
            "split_seed": seed,
            **added_later("ordinary_validation", is_ordinary, old_value=False),
            **added_later("most_validation", max_validation, old_value=None),
            **added_later("train_share", settings.train_share, old_value=1),
        }
        with _name_dataset_in_errors(settings):
            artefact = context.compute(Stage("split", make_parts, arguments))
            given = settings.model_dump(exclude_unset=True, exclude_none=True)
            for key in given.keys() & artefact.facts["idle_settings"]:
                raise InputError(f"data.{key} has no effect, since the data has that split already")
        return Split(artefact)


def _generate_shapes(settings: DataSettings, context: PlanContext) -> Dataset:
    size = {"scenes": settings.scenes, "questions_per_scene": settings.questions_per_scene}
    stage = Stage("shapes", shapes.generate, size)
    artefact = context.compute(stage)
    root = artefact.folder

    def locate(name: str) -> File:
        return File(f"{root}/{name}", fetch=partial(truediv, artefact, name))

    checker = ImageChecker(root, locate, context.workspace)
    images, with_unlabelled = _check_images(artefact, checker, settings, notes=[])
    return Dataset(stage, {}, images, with_unlabelled, notes=[])


def _read_files(
    settings: DataSettings,
    context: PlanContext,
    prompt_columns: tuple[str, ...],
    earlier: Dataset | None,
) -> Dataset:
    """Read whatever is on this machine, and take only what is absent from `earlier`."""
    places = settings.places
    if earlier and not (places and all(place.exists() for place in places)):
        # This source only says where to look for the images.
        source = Source(settings.format, places[0] if places else Path(), files={})
        files, stage = earlier.files, earlier.questions
    else:
        source = Source.find(settings)
        files = hash_files(
            source,
            context.workspace,
            all_splits=settings.needs_splitting,
            with_unlabelled=settings.wants_leaderboard,
        )
        stage = read_stage(
            source.format,
            files,
            source.options,
            prompt_columns,
            for_scoring=not settings.needs_images,
        )
    artefact = context.compute(stage)
    notes = [*source.notes, *artefact.facts.get("notes", ())]
    if not settings.needs_images:
        names = distinct(artefact.table("questions", ["image"])["image"])
        return Dataset(stage, files, ImageSet.by_name(names), False, notes)

    default_folder = source.path.parent if settings.is_table else source.path
    root, locate_file = settings.images or source.path, None
    if not earlier or (places and (settings.images or default_folder).exists()):
        questions = artefact.table("questions", ["image"])
        root, locate_file = source.locate_images(settings.images, questions, notes)

    def locate(name: str) -> File | None:
        if is_embedded(name):
            return packed_file(name, artefact)
        return locate_file(name) if locate_file else None

    checker = ImageChecker(root, locate, context.workspace, earlier.images if earlier else None)
    images, with_unlabelled = _check_images(artefact, checker, settings, notes)
    return Dataset(stage, files, images, with_unlabelled, notes)


def _check_images(
    artefact: Artefact, checker: ImageChecker, settings: DataSettings, notes: list[str]
) -> tuple[ImageSet, bool]:
    """Return the checked images of the questions in use, and whether the unlabelled are too."""
    questions = artefact.table("questions", ["record", "image", "answer", "split"])
    if not settings.needs_splitting:
        with _name_dataset_in_errors(settings):
            questions = select_test_questions(questions, with_unlabelled=True)
    total = questions.num_rows
    if settings.wants_leaderboard:
        questions = checker.drop_unanswerable_test(questions)
    else:
        questions = drop_unanswered(questions)
    uses_all = questions.num_rows == total
    if settings.missing_images == "skip":
        questions = checker.drop_missing(questions, notes, keep_test=not settings.resplit)
    images, problems = checker.check(questions)
    advice = None if images.digests else _NAME_THE_FOLDER
    if settings.missing_images == "error" and len(images.digests) > len(problems):
        advice = _SKIP_THEM
    InputError.raise_for(problems, advice)
    return images, uses_all


def _to_record(dataset: Dataset) -> dict[str, Any]:
    """Return the JSON form in which the input snapshot keeps a dataset.

    A file is written as its path and its name inside a zip, or None.
    """
    return {
        "questions": map_files(lambda hashed: [hashed.digest, *hashed.file[:2]], dataset.files),
        "version": dataset.questions.version,
        "digests": dataset.images.digests,
        "images": {digest: [*file[:2]] for digest, file in dataset.images.files.items()},
        "with_unlabelled": dataset.with_unlabelled,
        "notes": dataset.notes,
    }


def _from_record(
    record: dict[str, Any],
    settings: DataSettings,
    context: PlanContext,
    prompt_columns: tuple[str, ...],
) -> Dataset:
    """Rebuild a dataset from the form that `_to_record` gives, without opening its files."""
    files = map_files(lambda entry: HashedFile(File(*entry[1:]), entry[0]), record["questions"])
    # The recorded version stays, since a newer one could not read a dataset whose files are gone.
    stage = read_stage(
        settings.format,
        files,
        settings.options,
        prompt_columns,
        record.get("version", 1),
        for_scoring=not settings.needs_images,
    )
    artefact = context.cache.artefact(stage)
    image_files = {digest: File(*file) for digest, file in record["images"].items()}
    for name, digest in record["digests"].items():
        if is_embedded(name):
            image_files[digest] = packed_file(name, artefact)
    images = ImageSet(record["digests"], image_files)
    return Dataset(stage, files, images, record["with_unlabelled"], record.get("notes", ()))


@contextmanager
def _name_dataset_in_errors(settings: DataSettings) -> Iterator[None]:
    try:
        yield
    except DamagedError:
        raise
    except InputError as error:
        place = next(iter(settings.places), settings.path or settings.format)
        raise InputError(f"{place}: {error}") from None
