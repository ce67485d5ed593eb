"""The families `predictions` and `bundle`, which train nothing and are only tested."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from vqalab.data.parts import Part
from vqalab.data.schema import PROMPT_COLUMN
from vqalab.decoding.settings import ANSWER
from vqalab.errors import InputError
from vqalab.metrics.predictions.file import PredictionLayout
from vqalab.metrics.predictions.texts import TEXT_KINDS
from vqalab.metrics.scoring import Scoring
from vqalab.models.family import Family, PredictSetup, Setup
from vqalab.models.imported.files import import_predictions
from vqalab.settings import PathText, UserPath
from vqalab.store.bundle_index import BundleIndex
from vqalab.store.row_pieces import Facts, split_by_rows
from vqalab.store.stage import Stage

ROWS_PER_BLOCK = 256
_ROWS_PER_PIECE = 2048  # Each worker that takes a piece has to verify and load the bundle.


class Imported(Family):
    """A model that a study cannot train again, and that takes no part in any choice."""

    @property
    @abstractmethod
    def runs(self) -> int:
        """How many independent runs there are of it. One run stands against all seeds."""

    @abstractmethod
    def scoring(self, setup: PredictSetup, part: Part, usual: Scoring) -> Scoring:
        """Return how its predictions for `part` are scored, given what they turn out to hold."""

    def trained_stages(self) -> tuple[str, ...]:
        return ()

    def needs_train(self) -> bool:
        return False

    def idle_keys(self) -> Collection[str]:
        return ("features", "train")

    def train(self, setup: Setup) -> dict[str, Stage]:
        return {}


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


class Predictions(Imported):
    """Answers from files, which are read as `vqalab score` reads them."""

    file: Annotated[tuple[UserPath, ...], BeforeValidator(_as_list), Field(min_length=1)]
    """One file, or one for each of the study's seeds."""
    column: str | None = None
    id_column: str | None = None
    text: Literal[*TEXT_KINDS] | None = None  # type: ignore[valid-type]
    missing: Literal["error", "wrong"] = "error"
    """Questions cannot be skipped, since every row is tested on the same ones."""
    ignore_extra: bool = False

    @property
    def runs(self) -> int:
        return len(self.file)

    def predict(self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part) -> Stage:
        files = [setup.file(path) for path in self.file]
        if len({file.digest for file in files}) < len(files):
            raise InputError(
                f"model.file: {self.file[0]} and the others are not all different, and copies are "
                "no independent runs; name a single file once"
            )
        arguments = {
            "source": files[setup.seed_index if self.runs > 1 else 0],
            "dataset": setup.questions,
            "rows": part.select(
                "id",
                "choices",
                "correct_choice",
                "answers",
                "answer",
                "difficult",
                "question",
                "explanations",
            ),
            "format": setup.format,
            "layout": PredictionLayout(self.column, self.text, self.id_column)._asdict(),
            "allows_missing": self.missing == "wrong",
            "allows_extra": self.ignore_extra or bool(setup.data.where or setup.data.splits),
        }
        return Stage("import", import_predictions, arguments)

    def scoring(self, setup: PredictSetup, part: Part, usual: Scoring) -> Scoring:
        # The file is read while planning, so that a bad one costs no training.
        facts = setup.images.planner.context.compute(self.predict(setup, {}, part)).facts
        has_answers = facts["imported_fields"] != ["explanation"]
        if not has_answers and usual.settings.explanations != "all":
            # Its score over all questions would be compared with others' over the right ones.
            raise InputError(
                f"{self.file[0]}: it has only explanations, so none is known to go with a right "
                "answer; set `score.explanations: all`"
            )
        return replace(
            usual,
            explains="explanation" in facts["imported_fields"],
            writes_sentences="answer" in facts["imported_fields"],
            has_answers=has_answers,
            spelling=usual.spelling or ("values" if facts["is_csv"] else None),
        )


class BundleRow(Imported):
    """An exported model, which answers the study's test questions as it is."""

    path: PathText
    trust_code: bool = False
    """Whether to run the Python code in a bundle of someone's own family."""

    @property
    def runs(self) -> int:
        return 1

    def source_bundle(self) -> str:
        return self.path

    def predict(self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part) -> Stage:
        bundle = setup.bundle
        assert bundle
        bundle.require_trust(self.trust_code)
        columns = (PROMPT_COLUMN + name for name in bundle.prompt_columns)
        arguments = {
            "bundle": bundle,
            "rows": part.select("id", "question", "choices", *columns),
            "images": setup.images.part_images(part, bundle.draws_highlights),
            "explain": part.has_explanations and _explains(bundle),
        }
        stage = Stage("predict", "vqalab.bundles.testing:answer_part", arguments, kind="network")
        pieces = {"block": ROWS_PER_BLOCK, "least": _ROWS_PER_PIECE}
        return split_by_rows(stage, part.size, merge_facts=merge_notes, **pieces)

    def scoring(self, setup: PredictSetup, part: Part, usual: Scoring) -> Scoring:
        bundle = setup.bundle
        assert bundle
        generates = not bundle.content["is_ensemble"] and "steps" in bundle.members[0]["arguments"]
        return replace(usual, explains=_explains(bundle), writes_sentences=generates)


def merge_notes(pieces: Collection[Facts], rows: int) -> Facts:
    return {"notes": list(dict.fromkeys(note for facts in pieces for note in facts["notes"]))}


def _explains(bundle: BundleIndex) -> bool:
    if bundle.content["is_ensemble"]:
        return False
    (member,) = bundle.members
    steps = member["arguments"].get("steps", ())
    return any(step["task"] != ANSWER for step in steps) or member.get("code", {}).get(
        "explains", False
    )
