"""Work out which of a table's columns has which role, such as the image or the answer."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile
from string import ascii_lowercase

from vqalab.errors import InputError, named, nearest_hint

ID_COLUMNS = ("question_id", "qid", "annot_id", "id")
NOTATIONS = ("answer_text", "answer_letter", "answer_index", "answer_number")
"""These roles say how the answer is written. An index counts from 0, and a number from 1."""

# These are the usual column names for each role, with one string for each rank. A column of an
# earlier rank wins, and two of the same rank are ambiguous.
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
NAMES_BY_ROLE = {role: [rank.split() for rank in ranks] for role, ranks in _RANKS.items()}
_LETTER_PREFIXES = ("", "option_", "choice_")
_EXTRA_IMAGE = re.compile(r"image_?([2-9]|[1-9]\d)")
_NUMBER_PREFIXES = ("option", "option_", "choice", "choice_")
_CHOICE = re.compile(rf"({'|'.join(_LETTER_PREFIXES)})[a-z]|({'|'.join(_NUMBER_PREFIXES)})\d+")


def candidate_columns(roles: Collection[str], given: Mapping[str, str | None]) -> list[str]:
    """Return every column name that may have one of `roles`.

    The names in `given` come first, then those that equal a role, and then the other usual ones.
    """
    chosen = [name for role in roles if (name := given.get(role))]
    ranks = (rank for role in roles if role not in given for rank in NAMES_BY_ROLE[role])
    return chosen + sorted(chain(*ranks), key=lambda name: name not in roles)


def is_extra_image(name: str) -> bool:
    """Whether a column holds a further image of its question, as `image_2` does."""
    return bool(_EXTRA_IMAGE.fullmatch(name))


def is_choice(name: str) -> bool:
    """Whether a column may hold a single choice, as `b` or `option_2` do."""
    return bool(_CHOICE.fullmatch(name))


@dataclass(frozen=True)
class Columns:
    """The columns of a table that are read."""

    by_role: Mapping[str, str]
    extra_images: Sequence[str]
    choice_columns: Sequence[str]
    """Columns such as A, B and C, if each holds one choice."""

    @classmethod
    def find(
        cls,
        filled: Collection[str],
        given: Mapping[str, str | None],
        needed: Collection[str],
        source: str,
    ) -> "Columns":
        """Assign roles to the `filled` columns, which are those that hold values.

        The roles in `given` are not guessed. A role that two columns fit equally well is an error
        if it is `needed`, and is otherwise left without a column.
        """
        by_role = {role: name for role, name in given.items() if name}
        for role, name in by_role.items():
            if name not in filled:
                hint = nearest_hint(name, filled)
                raise InputError(f"{source}: no column '{name}' with values, for {role}; {hint}")
        free = set(filled) - set(by_role.values())
        for role, ranks in NAMES_BY_ROLE.items():
            # Beside a letter or an index there may be direct answers, but not beside `answer_text`.
            if role in given or (role == "answer" and "answer_text" in given):
                continue
            matches = ([name for name in rank if name in free] for rank in ranks)
            found = next(filter(None, matches), [])
            if len(found) > 1 and role in needed:
                raise InputError(
                    f"{source}: is the {role} in {' or '.join(map(repr, found))}? Say so with "
                    f"`columns: {{{role}: {found[0]}}}`, or --columns {role}={found[0]}"
                )
            if len(found) == 1:
                by_role[role] = found[0]
        choices = [] if "choices" in by_role or "choices" in given else _find_choice_columns(free)
        return cls(by_role, sorted(filter(is_extra_image, free)), choices)

    @property
    def used(self) -> set[str]:
        return {*self.by_role.values(), *self.extra_images, *self.choice_columns}

    def describe_guesses(self, given: Collection[str]) -> list[str]:
        """Return a phrase for each guessed column whose name is not simply that of its role."""
        obvious = {"answers", *NAMES_BY_ROLE, *ID_COLUMNS}
        guesses = [
            f"'{name}' as the {role.replace('_', ' ')}"
            for role, name in self.by_role.items()
            if role not in given and name not in obvious
        ]
        if self.choice_columns:
            guesses.append(f"{named(self.choice_columns)} as the choices")
        return guesses


def _find_choice_columns(columns: Collection[str]) -> list[str]:
    """Return the first unbroken series of columns, such as a, b, c or option1, option2."""
    series = [[prefix + letter for letter in ascii_lowercase] for prefix in _LETTER_PREFIXES]
    series += [[f"{p}{n}" for n in range(start, 27)] for p in _NUMBER_PREFIXES for start in (0, 1)]
    runs = (list(takewhile(lambda name: name in columns, names)) for names in series)
    return next((run for run in runs if len(run) > 1), [])
