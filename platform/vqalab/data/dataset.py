"""From a study's `data` block to checked, split parts. All of this runs before Ray starts."""

from dataclasses import dataclass
from pathlib import Path

from vqalab.data.formats import shapes, table, vqa
from vqalab.data.images import ImageSet, Locator, coco_locator, path_locator
from vqalab.data.parts import CHANGED_VAL, TEST, TRAIN, VAL, Part
from vqalab.data.settings import DataSettings
from vqalab.data.splits import make_parts
from vqalab.errors import InputError
from vqalab.store.artefact import Artefact
from vqalab.store.files import hashed
from vqalab.store.ledger import Ledger
from vqalab.store.stage import Stage
from vqalab.store.workspace import Workspace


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


@dataclass(frozen=True)
class Dataset:
    questions: Stage
    images: ImageSet

    @classmethod
    def read(cls, settings: DataSettings, ledger: Ledger) -> "Dataset":
        for path in (settings.path, settings.images):
            if path is not None and not path.exists():
                raise InputError(f"{path}: no such file or folder")
        stage = _reading_stage(settings, ledger.workspace)
        artefact = ledger.compute_here(stage)
        root, locate = _image_source(settings, artefact)
        questions = artefact.table("questions", ["record", "image"])
        return cls(stage, ImageSet.check(questions, root, locate, ledger.workspace))

    def split(self, settings: DataSettings, seed: int, ledger: Ledger) -> Split:
        arguments = {
            "source": self.questions,
            "images": self.images,
            # A table has no official evaluator to match, and "Yes" in it means "yes".
            "clean_answers": settings.format == "table",
            "resplit": settings.resplit,
            "changing_priors": settings.has_changing_priors,
            "test_share": settings.test_share,
            "validation_share": settings.validation_share,
            "split_seed": seed,
        }
        try:
            artefact = ledger.compute_here(Stage("split", make_parts, arguments))
            for key in settings.model_fields_set.intersection(artefact.facts["idle_settings"]):
                raise InputError(f"data.{key} has no effect, since the data has that split already")
        except InputError as error:
            raise InputError(f"{settings.path or settings.format}: {error}") from None
        return Split(artefact)


def _reading_stage(settings: DataSettings, workspace: Workspace) -> Stage:
    if settings.path is None:
        size = {"scenes": settings.scenes, "questions_per_scene": settings.questions_per_scene}
        return Stage("shapes", shapes.generate, size)
    if settings.format == "table":
        file = table.find_file(settings.path)
        return Stage("read-table", table.read, {"table": hashed(file, workspace)})
    files = {
        split: {role: hashed(file, workspace) for role, file in pair.items()}
        for split, pair in vqa.find_files(settings.format, settings.path).items()
    }
    return Stage("read-vqa", vqa.read, {"files": files})


def _image_source(settings: DataSettings, questions: Artefact) -> tuple[Path, Locator]:
    if settings.path is None:
        return questions.folder, path_locator(questions.folder)
    if settings.format != "table":
        root = settings.images or settings.path
        return root, coco_locator(root)
    zipped = settings.path.suffix.lower() == ".zip"
    root = settings.images or (settings.path if zipped else settings.path.parent)
    return root, path_locator(root)
