"""Raters' files: checking them against the page that they were made on, and keeping them.

Beside a study's report, `ratings/PAGE/` holds `page.json` and a file for each rater. No rater's
name is kept, since reports and packs are passed on.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from vqalab.errors import InputError, shortened
from vqalab.store.files import File
from vqalab.store.keys import key_of
from vqalab.store.paths import StoragePath

FOLDER, FORMAT = "ratings", "vqalab-ratings-1"
SCALE = ("no", "weak no", "weak yes", "yes")
"""e-ViL's answers, which count as 0, 1/3, 2/3 and 1."""
SHORTCOMINGS = {
    "image": "Incorrect description of the image",
    "justification": "Insufficient justification",
    "sentence": "Confusing sentence",
}
_PAGE_FILE, _MAX_BYTES = "page.json", 50 * 2**20


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Rating(_Strict):
    """One rater's judgement of one explanation."""

    justifies: Literal[*SCALE]  # type: ignore[valid-type]
    shortcomings: list[Literal[*SHORTCOMINGS]]  # type: ignore[valid-type]


class Response(_Strict):
    """A rater's own answer to a question, as an option's index, and ratings by explanation."""

    answer: int
    ratings: dict[str, Rating]


class RaterFile(_Strict):
    """What the page saves: a response to each question that the rater has finished."""

    format: str
    page: Annotated[str, StringConstraints(pattern="^[0-9a-f]{12}$")]
    rater: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
    responses: dict[str, Response]


class PageQuestion(_Strict):
    right: int
    """The index of the right answer among the options."""
    explanations: list[str]


class Page(_Strict):
    """What is needed to check a page's files, and to find the rows whose sample it holds."""

    seed: int
    size: int
    questions: dict[str, PageQuestion]

    @property
    def id(self) -> str:
        return key_of(self.model_dump())[:12]

    def save(self, report_folder: StoragePath) -> None:
        (report_folder / f"{FOLDER}/{self.id}/{_PAGE_FILE}").write_json(self.model_dump())


class RatedPage(NamedTuple):
    page: Page
    responses: dict[str, dict[str, Response]]
    """The responses by the rater's id, and then by the question's."""


def rated_pages(report_folder: StoragePath) -> list[RatedPage]:
    """Return the pages for which any file has been imported."""
    folder, pages = report_folder / FOLDER, dict[str, RatedPage]()
    for entry in sorted(folder.entries()):
        id, _, name = entry.name.partition("/")
        if name != _PAGE_FILE and name.endswith(".json") and not name.startswith("."):
            if id not in pages:
                pages[id] = RatedPage(_read_stored(Page, folder / f"{id}/{_PAGE_FILE}"), {})
            stored = _read_stored(RaterFile, folder / entry.name)
            pages[id].responses[stored.rater] = stored.responses
    return list(pages.values())


def import_files(paths: Sequence[Path], report_folder: StoragePath) -> list[dict[str, object]]:
    """Keep the files if all are good, each in place of its rater's earlier one, and list them."""
    problems, checked = [], dict[StoragePath, tuple[Path, RaterFile, Page]]()
    for path in paths:
        try:
            file = _parse(path)
            page = _check_against_page(file, path, report_folder)
        except InputError as error:
            problems.append(str(error))
            continue
        target = report_folder / f"{FOLDER}/{file.page}/{_rater_id(file)}.json"
        if target in checked:
            problems.append(
                f"{path}: {checked[target][0]} is by {shortened(file.rater)!r} too; give only the "
                "latest, or if these are two people, change 'rater' in one file"
            )
        checked[target] = path, file, page
    InputError.raise_for(problems, "Nothing was imported.")
    imported: list[dict[str, object]] = []
    for target, (path, file, page) in checked.items():
        wrong = sum(r.answer != page.questions[id].right for id, r in file.responses.items())
        imported.append(
            {"file": str(path), "rater": file.rater, "questions": len(file.responses)}
            | {"questions_wanted": len(page.questions), "wrong": wrong}
            | {"replaced": target.exists(), "kept_as": str(target)}
        )
        target.write_json(file.model_dump() | {"rater": _rater_id(file)})
    return imported


def _rater_id(file: RaterFile) -> str:
    return key_of(file.rater.casefold().split())[:12]


def _parse(path: Path) -> RaterFile:
    advice = "give the file that the page's button 'Save ratings' writes"
    if path.is_file() and path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path}: too large for a file of ratings; {advice}")
    try:
        content = json.loads(File(str(path)).read_bytes())
    except (ValueError, RecursionError):
        raise InputError(f"{path}: not JSON, or cut short; {advice}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path}: not a file of ratings; {advice}")
    try:
        return RaterFile.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        cause = "Input should be an object" if first["type"] == "model_type" else first["msg"]
        raise InputError(f"{path}: {shortened(place)!r}: {cause}") from None


def _check_against_page(file: RaterFile, path: Path, report_folder: StoragePath) -> Page:
    stored = report_folder / f"{FOLDER}/{file.page}/{_PAGE_FILE}"
    if not stored.exists():
        raise InputError(
            f"{path}: its page, {file.page}, was not made for this study; give the same study, "
            "--set options and workspace as when you made it"
        )
    page = _read_stored(Page, stored)
    if not file.responses:
        raise InputError(f"{path}: its rater has not finished any question")
    for id, response in file.responses.items():
        question = page.questions.get(id)
        is_right = question is not None and response.answer == question.right
        wanted = question.explanations if question and is_right else ()
        if question is None or response.ratings.keys() != set(wanted):
            raise InputError(f"{path}: question {shortened(id)!r} does not match the page's")
    return page


def _read_stored[Model: BaseModel](model: type[Model], file: StoragePath) -> Model:
    try:
        return model.model_validate(file.read_json())
    except ValidationError:
        raise InputError(f"{file}: damaged; delete its folder, and run `rate` again") from None
