"""Checking a dataset's images before any training, so that none fails an epoch in."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.image_decoding import checked_image_id
from vqalab.data.images import ImageSet
from vqalab.data.locators import Locator, file_exists
from vqalab.data.parts import TEST, VAL
from vqalab.data.schema import distinct, drop_images, drop_unanswered
from vqalab.data.splits import select_test_questions
from vqalab.errors import named, shortened
from vqalab.store.files import File, digests
from vqalab.store.workspace import Workspace


@dataclass(frozen=True)
class ImageChecker:
    """Checks the images that `locate` finds in the folder or zip `root`."""

    root: Path
    locate: Locator
    workspace: Workspace | None = None
    """It remembers which files were good, so that only new and changed ones are read again."""
    earlier: ImageSet | None = None
    """The images of an earlier run. They count as present even where their files are absent."""

    def check(self, questions: pa.Table) -> tuple[ImageSet, list[str]]:
        """Return the questions' good images, and a message for each bad one."""
        names, earlier = distinct(questions["image"]), self.earlier or ImageSet({}, {})
        known = earlier.digests
        recalled = {n: known[n] for n in names if n in known and not file_exists(self.locate(n))}
        located = {n: file for n in names if n not in recalled and (file := self.locate(n))}
        group = f"image ids {self.root}"
        results = digests(list(located.values()), self.workspace, group, _check_and_hash)
        outcomes = dict(zip(located, results, strict=True))
        good = {name: result for name, result in outcomes.items() if isinstance(result, str)}
        problems = []
        if bad := [name for name in names if name not in good and name not in recalled]:
            first_rows = pc.index_in(pa.array(bad), questions["image"].combine_chunks())
            records = questions["record"].take(first_rows).to_pylist()
            for record, name in zip(records, bad, strict=True):
                cause = outcomes.get(name, f"{shortened(name)} is not in {self.root}")
                problems.append(f"{record}: image {cause}")
        files = {digest: earlier.files[digest] for digest in recalled.values()}
        files |= {digest: located[name] for name, digest in good.items()}
        return ImageSet(recalled | good, files), problems

    def drop_unanswerable_test(self, questions: pa.Table) -> pa.Table:
        """Drop all unlabelled questions if any lacks its image, as those images come separately."""
        names = distinct(questions["image"].filter(pc.equal(questions["answer"], "")))
        return questions if all(map(self._is_present, names)) else drop_unanswered(questions)

    def drop_missing(self, questions: pa.Table, notes: list[str], *, keep_test: bool) -> pa.Table:
        """Drop the questions whose image is missing, and say so in `notes`.

        With `keep_test`, the dataset's own test split stays whole, as a score on it must be.
        """
        missing = {name for name in distinct(questions["image"]) if not self._is_present(name)}
        if keep_test and {TEST, VAL}.intersection(distinct(questions["split"])):
            missing -= set(select_test_questions(questions)["image"].to_pylist())
        kept = drop_images(questions, missing)
        if count := questions.num_rows - kept.num_rows:
            notes.append(f"{count:,} questions are left out for lack of {named(sorted(missing))}.")
        return kept

    def _is_present(self, name: str) -> bool:
        return bool(self.earlier and name in self.earlier.digests) or file_exists(self.locate(name))


def _check_and_hash(file: File) -> str:
    return checked_image_id(file.read_bytes(), file)
