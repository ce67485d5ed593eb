"""From a study's `data` block to checked, split parts. All of this runs before Ray starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import truediv
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from vqalab.data.formats import shapes
from vqalab.data.images import ImageSet, Locator, with_images_at_hand
from vqalab.data.parts import CHANGED_VAL, TEST, TRAIN, UNLABELLED, VAL, Part
from vqalab.data.settings import DataSettings
from vqalab.data.source import Source, read_questions
from vqalab.data.splits import (
    DEFAULT_VALIDATION_SHARE,
    MOST_VALIDATION_QUESTIONS,
    make_parts,
    make_test_part,
    test_rows,
)
from vqalab.errors import InputError
from vqalab.store.artefact import Artefact
from vqalab.store.files import File, HashedFile, hashed
from vqalab.store.integrity import DamagedError
from vqalab.store.job import Run
from vqalab.store.keys import added_later
from vqalab.store.ledger import Ledger
from vqalab.store.stage import Stage
from vqalab.store.workspace import Workspace

_READ_VERSION = 2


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

    @classmethod
    def read(cls, settings: DataSettings, ledger: Ledger) -> "Dataset":
        if settings.path is None:
            size = {"scenes": settings.scenes, "questions_per_scene": settings.questions_per_scene}
            stage = Stage("shapes", shapes.generate, size)
            scenes = ledger.compute_here(stage)
            root = scenes.folder

            def locate(name: str) -> File:
                return File(f"{root}/{name}", fetch=partial(truediv, scenes, name))

            return cls._checked(settings, stage, root, locate, ledger)

        def read(earlier: dict[str, Any] | None) -> dict[str, Any]:
            recalled = cls._from_json(settings.format, earlier) if earlier else None
            return cls._of_files(settings, ledger, recalled)._as_json()

        places = filter(None, (settings.path, settings.images))
        role = [settings.format, _is_divided(settings), settings.leaderboard and settings.is_tested]
        return cls._from_json(settings.format, ledger.sources.merged([*places], role, read))

    @classmethod
    def _of_files(
        cls, settings: DataSettings, ledger: Ledger, earlier: "Dataset | None"
    ) -> "Dataset":
        """Whatever is on this machine is read. Only what is absent is taken from `earlier`."""
        assert settings.path is not None
        if earlier and not settings.path.exists():
            source, stage = Source(settings.format, settings.path, {}), earlier.questions
        else:
            source = Source.find(settings.format, settings.path)
            stage = _reading_stage(source, ledger.workspace, whole=_is_divided(settings))
        root = settings.images or settings.path
        beside = settings.path.parent if settings.format == "table" else settings.path
        if earlier and not (settings.images or beside).exists():
            return cls._checked(settings, stage, root, lambda _: None, ledger, earlier)
        return cls._checked(settings, stage, *source.images(settings.images), ledger, earlier)

    @classmethod
    def _checked(
        cls,
        settings: DataSettings,
        stage: Stage,
        root: Path,
        locate: Locator,
        ledger: Ledger,
        earlier: "Dataset | None" = None,
    ) -> "Dataset":
        columns = ["record", "image", "answer", "split"]
        questions = ledger.compute_here(stage).table("questions", columns)
        count, known = questions.num_rows, earlier.images if earlier else ImageSet({}, {})
        if not _is_divided(settings):
            with _naming(settings):
                questions = test_rows(questions)
        elif settings.leaderboard and settings.is_tested:
            questions = with_images_at_hand(questions, locate, known.digests)
        else:
            questions = questions.filter(pc.not_equal(questions["answer"], ""))
        problems: list[str] = []
        images = ImageSet.check(questions, root, locate, ledger.workspace, problems, known)
        InputError.raise_for(problems)
        return cls(stage, images, with_unlabelled=questions.num_rows == count)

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
        }

    @classmethod
    def _from_json(cls, format: str, noted: dict[str, Any]) -> "Dataset":
        files = {
            split: {role: HashedFile(File(*file), digest) for role, (digest, *file) in own.items()}
            for split, own in noted["questions"].items()
        }
        images = {digest: File(*file) for digest, file in noted["images"].items()}
        # Without its files, a dataset cannot be read again by a newer version.
        version = noted.get("version", 1)
        stage = Stage("read", read_files, {"format": format, "files": files}, version)
        return cls(stage, ImageSet(noted["digests"], images), noted["with_unlabelled"])

    def split(self, settings: DataSettings, seed: int, ledger: Ledger) -> Split:
        arguments: dict[str, Any] = {
            "source": self.questions,
            "images": self.images,
            "clean_answers": settings.format == "table",
        }
        if not _is_divided(settings):
            return Split(ledger.compute_here(Stage("split", make_test_part, arguments)))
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
        }
        with _naming(settings):
            artefact = ledger.compute_here(Stage("split", make_parts, arguments))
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
        raise InputError(f"{settings.path or settings.format}: {error}") from None


def _reading_stage(source: Source, workspace: Workspace, *, whole: bool) -> Stage:
    needed = source.layout.needed_to_train
    source.require(*(needed if whole else needed[-1:]))
    files = {
        split: {role: hashed(file, workspace) for role, file in own.items()}
        for split, own in source.files.items()
        if whole or not needed or split == needed[-1]
    }
    return Stage("read", read_files, {"format": source.format, "files": files}, _READ_VERSION)


def read_files(run: Run, format: str, files: dict[str, dict[str, HashedFile]]) -> None:
    plain = {split: {role: f.file for role, f in own.items()} for split, own in files.items()}
    run.output.save_table("questions", read_questions(format, plain))
