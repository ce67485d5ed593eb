"""From a study's `data` block to checked, split parts. All of this runs before Ray starts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import truediv
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.formats import shapes
from vqalab.data.images import ImageSet, with_images_at_hand
from vqalab.data.locators import Locator, is_here
from vqalab.data.parts import CHANGED_VAL, TEST, TRAIN, UNLABELLED, VAL, Part
from vqalab.data.read_stage import reading_stage, stage_for, without_hashes
from vqalab.data.settings import DataSettings
from vqalab.data.source import Source
from vqalab.data.splits import (
    DEFAULT_VALIDATION_SHARE,
    MOST_VALIDATION_QUESTIONS,
    make_parts,
    make_test_part,
    test_rows,
)
from vqalab.data.tables.embedded import is_embedded, packed_file
from vqalab.data.tables.files import has_csv
from vqalab.errors import InputError, named
from vqalab.store.artefact import Artefact
from vqalab.store.files import File, HashedFile
from vqalab.store.integrity import DamagedError
from vqalab.store.keys import added_later
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Stage

_NAME_THE_FOLDER = "`data.images` names the folder of the images."
_SKIP_THEM = "`data.missing_images: skip` leaves out the questions whose image is missing."


@dataclass(frozen=True)
class Split:
    """One division of a dataset into parts."""

    artefact: Artefact

    @property
    def train(self) -> Part:
        return Part(self.artefact, TRAIN)

    @property
    def validation(self) -> list[Part]:
        """The first makes every choice. A second stands in where the first has no fitting rows."""
        names = [name for name in (CHANGED_VAL, VAL) if name in self.artefact.facts["parts"]]
        return [Part(self.artefact, name) for name in names]

    @property
    def test(self) -> Part:
        return Part(self.artefact, TEST)

    @property
    def images(self) -> set[str]:
        parts = (Part(self.artefact, name) for name in self.artefact.facts["parts"])
        return {id for part in parts for id in part.select("image").read()["image"].to_pylist()}

    @property
    def unlabelled(self) -> Part | None:
        """The dataset's own test split, where only a leaderboard has its answers."""
        return (
            Part(self.artefact, UNLABELLED) if UNLABELLED in self.artefact.facts["parts"] else None
        )


@dataclass(frozen=True)
class Dataset:
    questions: Stage
    images: ImageSet
    with_unlabelled: bool
    notes: Sequence[str] = ()
    """What was guessed in reading it."""

    @classmethod
    def read(cls, settings: DataSettings, context: PlanContext) -> "Dataset":
        if settings.path is None:
            size = {"scenes": settings.scenes, "questions_per_scene": settings.questions_per_scene}
            stage = Stage("shapes", shapes.generate, size)
            scenes = context.compute(stage)
            root = scenes.folder

            def locate(name: str) -> File:
                return File(f"{root}/{name}", fetch=partial(truediv, scenes, name))

            return cls._checked(settings, stage, root, locate, context)

        def read(earlier: dict[str, Any] | None) -> dict[str, Any]:
            recalled = cls._from_json(settings, earlier, context) if earlier else None
            return cls._of_files(settings, context, recalled)._as_json()

        paths = settings.path if isinstance(settings.path, dict) else {"": settings.path}
        places = filter(None, (*paths.values(), settings.images))
        role: list[object] = [
            settings.format,
            _is_divided(settings),
            settings.leaderboard and settings.is_tested,
        ]
        role += filter(None, (settings.given, *paths, settings.missing_images == "skip"))
        return cls._from_json(settings, context.snapshot.merged([*places], role, read), context)

    @classmethod
    def _of_files(
        cls, settings: DataSettings, context: PlanContext, earlier: "Dataset | None"
    ) -> "Dataset":
        """Whatever is on this machine is read. Only what is absent is taken from `earlier`."""
        places = settings.places
        if earlier and not (places and all(place.exists() for place in places)):
            source, stage = (
                Source(settings.format, next(iter(places), Path()), {}),
                earlier.questions,
            )
        else:
            source = Source.find(settings)
            stage = reading_stage(source, context.workspace, whole=_is_divided(settings))
        read = context.compute(stage)
        notes = [*source.notes, *read.facts.get("notes", ())]
        beside = source.path.parent if settings.is_table else source.path
        locate: Locator
        if earlier and not (places and (settings.images or beside).exists()):
            root, locate = settings.images or source.path, _nowhere
        else:
            root, locate = source.images(settings.images, read.table("questions", ["image"]), notes)

        def locate_any(name: str) -> File | None:
            return packed_file(name, read) if is_embedded(name) else locate(name)

        dataset = cls._checked(settings, stage, root, locate_any, context, earlier)
        return replace(dataset, notes=[*notes, *dataset.notes])

    @classmethod
    def _checked(
        cls,
        settings: DataSettings,
        stage: Stage,
        root: Path,
        locate: Locator,
        context: PlanContext,
        earlier: "Dataset | None" = None,
    ) -> "Dataset":
        columns = ["record", "image", "answer", "split"]
        questions = context.compute(stage).table("questions", columns)
        count, known = questions.num_rows, earlier.images if earlier else ImageSet({}, {})
        if not _is_divided(settings):
            with _naming(settings):
                questions = test_rows(questions)
        elif settings.leaderboard and settings.is_tested:
            questions = with_images_at_hand(questions, locate, known.digests)
        else:
            questions = questions.filter(pc.not_equal(questions["answer"], ""))
        with_unlabelled, notes, problems = questions.num_rows == count, list[str](), list[str]()
        if settings.missing_images == "skip":
            questions = _without_missing_images(questions, settings, locate, known, notes)
        images = ImageSet.check(questions, root, locate, context.workspace, problems, known)
        advice = None if images.digests else _NAME_THE_FOLDER
        if settings.missing_images == "error" and len(images.digests) > len(problems):
            advice = _SKIP_THEM
        InputError.raise_for(problems, advice)
        return cls(stage, images, with_unlabelled, notes)

    @property
    def is_csv(self) -> bool:
        return has_csv(without_hashes(self.questions.arguments.get("files", {})))

    def _as_json(self) -> dict[str, Any]:
        return {
            "questions": {
                split: {role: [own.digest, *own.file[:2]] for role, own in files.items()}
                for split, files in self.questions.arguments["files"].items()
            },
            "version": self.questions.version,
            "digests": self.images.digests,
            "images": {digest: [*file[:2]] for digest, file in self.images.files.items()},
            "with_unlabelled": self.with_unlabelled,
            "notes": self.notes,
        }

    @classmethod
    def _from_json(
        cls, settings: DataSettings, noted: dict[str, Any], context: PlanContext
    ) -> "Dataset":
        files = {
            split: {role: HashedFile(File(*file), digest) for role, (digest, *file) in own.items()}
            for split, own in noted["questions"].items()
        }
        # Without its files, a dataset cannot be read again by a newer version.
        stage = stage_for(settings.format, files, settings.options, noted.get("version", 1))
        images = {digest: File(*file) for digest, file in noted["images"].items()}
        read = context.cache.artefact(stage)
        images |= {
            id: packed_file(name, read)
            for name, id in noted["digests"].items()
            if is_embedded(name)
        }
        found = ImageSet(noted["digests"], images)
        return cls(stage, found, noted["with_unlabelled"], noted.get("notes", ()))

    def split(self, settings: DataSettings, seed: int, context: PlanContext) -> Split:
        arguments: dict[str, Any] = {
            "source": self.questions,
            "images": self.images,
            "clean_answers": settings.is_table,
            **added_later("limit", settings.limit, old_value=None),
        }
        if not _is_divided(settings):
            return Split(context.compute(Stage("split", make_test_part, arguments)))
        is_ordinary = settings.has_changing_priors and settings.validation == "ordinary"
        most = None if settings.validation_share else MOST_VALIDATION_QUESTIONS
        arguments |= {
            "with_unlabelled": self.with_unlabelled,
            "resplit": settings.resplit,
            "changing_priors": settings.has_changing_priors,
            "test_share": settings.test_share,
            "validation_share": settings.validation_share or DEFAULT_VALIDATION_SHARE,
            "split_seed": seed,
            **added_later("ordinary_validation", is_ordinary, old_value=False),
            **added_later("most_validation", most, old_value=None),
            **added_later("train_share", settings.train_share, old_value=1),
        }
        with _naming(settings):
            artefact = context.compute(Stage("split", make_parts, arguments))
            given = settings.model_dump(exclude_unset=True, exclude_none=True)
            for key in given.keys() & artefact.facts["idle_settings"]:
                raise InputError(f"data.{key} has no effect, since the data has that split already")
        return Split(artefact)


def _is_divided(settings: DataSettings) -> bool:
    """A test-only dataset needs no other split, unless it is where its test split is made."""
    return settings.is_trained or bool(settings.resplit) or settings.format == "shapes"


@contextmanager
def _naming(settings: DataSettings) -> Iterator[None]:
    try:
        yield
    except DamagedError:
        raise
    except InputError as error:
        raise InputError(
            f"{next(iter(settings.places), settings.path or settings.format)}: {error}"
        ) from None


def _without_missing_images(
    questions: pa.Table, settings: DataSettings, locate: Locator, known: ImageSet, notes: list[str]
) -> pa.Table:
    """A score on the dataset's own test split must be over all of it."""
    names = pc.unique(questions["image"]).to_pylist()
    missing = {name for name in names if name not in known.digests and not is_here(locate(name))}
    if not settings.resplit and {TEST, VAL} & {*pc.unique(questions["split"]).to_pylist()}:
        missing -= {*test_rows(questions)["image"].to_pylist()}
    is_missing = pc.is_in(questions["image"], pa.array(missing, pa.string()))
    if count := pc.sum(is_missing).as_py():
        notes.append(f"{count:,} questions are left out for lack of {named(sorted(missing))}.")
    return questions.filter(pc.invert(is_missing))


def _nowhere(name: str) -> File | None:
    return None
