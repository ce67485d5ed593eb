"""Telling which of a table's columns holds what."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_lowercase

from vqalab.errors import InputError, named, nearest_hint

ID_COLUMNS = ("question_id", "qid", "annot_id", "id")
NOTATIONS = ("answer_text", "answer_letter", "answer_index", "answer_number")
"""Roles that say how the answer is written. An index counts from 0, and a number from 1."""

# By role, in ranks. A column of an earlier rank wins; two of one rank are ambiguous.
_RANKS = {
    "id": (*ID_COLUMNS, "questionid question_index q_id sample_id pair_id uid", "index idx doc_id"),
    "image": (
        "image",
        "images img image_1 image1 decoded_image photo picture",
        "image_path img_path image_name img_name imgname image_file img_file image_filename "
        "img_fn file_name filename file_path filepath",
        "image_id img_id imageid",
    ),
    "question": (
        "question", "query question_text sent ques", "prompt instruction problem text input",
    ),
    "answer": (
        "answers",
        "answer",
        "gt_answer gt_answers ground_truth gt gold gold_answer gold_label correct_answer "
        "direct_answers reference references ans",
        "target label labels multiple_choice_answer",
    ),
    "answer_text": (),
    "answer_letter": ("answer_letter correct_letter",),
    "answer_index": ("correct_choice_idx answer_index answer_idx",),
    "answer_number": (),
    "choices": ("choices", "options candidates multiple_choices answer_choices"),
    "explanations": ("explanations", "explanation rationale rationales"),
    "question_type": ("question_type",),
    "split": ("split", "data_split partition set set_name"),
}  # fmt: skip
SPELLINGS = {role: [rank.split() for rank in ranks] for role, ranks in _RANKS.items()}
_LETTER_PREFIXES = ("", "option_", "choice_")
_FURTHER_IMAGE = re.compile(r"image_?([2-9]|[1-9]\d)")
_NUMBER_PREFIXES = ("option", "option_", "choice", "choice_")
_CHOICE = re.compile(rf"({'|'.join(_LETTER_PREFIXES)})[a-z]|({'|'.join(_NUMBER_PREFIXES)})\d+")


def names_for(*roles: str, given: Mapping[str, str | None]) -> list[str]:
    """Every column that may have one of `roles`, the usual names first."""
    usual = (
        name for role in roles if role not in given for rank in SPELLINGS[role] for name in rank
    )
    chosen = (name for role in roles if (name := given.get(role)))
    return [*chosen, *sorted(usual, key=lambda name: name not in roles)]


def is_further_image(name: str) -> bool:
    return bool(_FURTHER_IMAGE.fullmatch(name))


def is_choice(name: str) -> bool:
    return bool(_CHOICE.fullmatch(name))


@dataclass(frozen=True)
class Columns:
    by_role: Mapping[str, str]
    further_images: Sequence[str]
    """Such as `image_2`."""
    letters: Sequence[str]
    """The columns A, B, C, where those hold the choices."""

    @classmethod
    def find(
        cls,
        filled: Collection[str],
        given: Mapping[str, str | None],
        needed: Collection[str],
        source: str,
    ) -> "Columns":
        """Among the columns that hold values. Only a `needed` role's ambiguity is an error."""
        by_role = {role: name for role, name in given.items() if name}
        for role, name in by_role.items():
            if name not in filled:
                hint = nearest_hint(name, filled)
                raise InputError(f"{source}: no column '{name}' with values, for {role}; {hint}")
        free = set(filled) - set(by_role.values())
        # Beside a letter or an index there may be direct answers, but not beside `answer_text`.
        settled = {*given, "answer"} if "answer_text" in given else set(given)
        for role in (role for role in SPELLINGS if role not in settled):
            ranks = ([name for name in rank if name in free] for rank in SPELLINGS[role])
            found = next(filter(None, ranks), [])
            if len(found) > 1 and role in needed:
                raise InputError(
                    f"{source}: is the {role} in {' or '.join(map(repr, found))}? Say so with "
                    f"`columns: {{{role}: {found[0]}}}`, or --columns {role}={found[0]}"
                )
            if len(found) == 1:
                by_role[role] = found[0]
        has_letters = "choices" not in by_role and "choices" not in given
        further = sorted(filter(is_further_image, free))
        return cls(by_role, further, _letters(free) if has_letters else [])

    @property
    def read(self) -> set[str]:
        return {*self.by_role.values(), *self.further_images, *self.letters}

    def guesses(self, given: Collection[str]) -> list[str]:
        """Of the columns that do not bear their role's own name."""
        plain = {"answers", *SPELLINGS, *ID_COLUMNS}
        pairs = ((role, name) for role, name in self.by_role.items() if role not in given)
        guesses = [
            f"'{name}' as the {role.replace('_', ' ')}" for role, name in pairs if name not in plain
        ]
        return [*guesses, f"{named(self.letters)} as the choices"] if self.letters else guesses


def _letters(columns: Collection[str]) -> list[str]:
    series = [[prefix + letter for letter in ascii_lowercase] for prefix in _LETTER_PREFIXES]
    series += [[f"{p}{n}" for n in range(start, 27)] for p in _NUMBER_PREFIXES for start in (0, 1)]
    runs = (list(takewhile(columns.__contains__, names)) for names in series)
    return next((run for run in runs if len(run) > 1), [])
