"""Turn a table's rows into questions.

What has to be guessed, such as how the answers are written, is guessed once for all rows and noted.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import chain
from string import ascii_uppercase
from typing import Any

from vqalab.data.schema import DERIVED_COLUMNS, UNKNOWN_QUESTION, Question
from vqalab.data.tables.answers import (
    INDEX_BY_NOTATION,
    NOTATION_NAMES,
    Answers,
    expand_counts,
    guess_notation,
    read_answers,
    read_choices,
)
from vqalab.data.tables.cells import (
    TEXT_LIST_OPENINGS,
    SheetText,
    as_id,
    as_list,
    as_text,
    as_texts,
)
from vqalab.data.tables.columns import NAMES_BY_ROLE, NOTATIONS, Columns
from vqalab.data.tables.consistency import require_consistent_files, require_rows_left
from vqalab.data.tables.embedded import is_embedded
from vqalab.data.tables.files import Files
from vqalab.data.tables.formats import TableFormat
from vqalab.data.tables.options import SPLITS
from vqalab.data.tables.rows import IMAGE_COUNT, ReadContext, RowScanner, TableRow
from vqalab.data.tables.splits import map_split_names, split_in, usual_name
from vqalab.errors import InputError, named, nearest_hint, shortened

_LETTERS = list(ascii_uppercase[:10])
_MIN_SHARE_OF_LETTERS = 0.8


def read_tables(
    format: TableFormat, files: Files, reading: ReadContext
) -> list[Iterator[Question]]:
    """Return the questions of each split's files. Ids need to differ only within a split."""
    scanner = RowScanner(format, reading)
    rows = list(scanner.scan(files))
    if not rows:
        return []
    builder = _QuestionBuilder(rows, files, scanner, reading)
    return [builder.questions(split) for split in files]


class _QuestionBuilder:
    """The second pass, which looks at all rows to settle its guesses and then builds questions."""

    def __init__(
        self, rows: list[TableRow], files: Files, scanner: RowScanner, reading: ReadContext
    ) -> None:
        first, *others = (file for tables in files.values() for file in tables.values())
        source = f"{first} and {len(others)} more" if others else str(first)
        self._reading, self._source = reading, source
        require_rows_left(rows, [row for row in rows if row.is_wanted], scanner, source)

        needed = {"id", "answer", "choices", "split"} if reading.for_scoring else NAMES_BY_ROLE
        self._columns = Columns.find(reading.filled, scanner.given, needed, source)
        self._roles = reading.columns = self._columns.by_role
        self._has_choices = "choices" in self._roles or bool(self._columns.choice_columns)
        self._has_answers = bool(self._roles.keys() & {"answer", *NOTATIONS})
        self._require_columns(files)
        self._check_prompt_columns()
        require_consistent_files(rows, scanner, self._roles, source)
        self._note_columns(scanner)

        # `where` can ask for an `image_count` only now that the image columns are known.
        self._rows = []
        for row in rows:
            if row.is_wanted and scanner.accepts(IMAGE_COUNT, len(self._images(row))):
                self._rows.append(row)
            else:
                reading.left_out.add(self._id_or_blank(row))
        require_rows_left(rows, self._rows, scanner, source)

        self._splits = self._find_split_names()
        # The guesses below read rows, which consults these two.
        self._has_counts = self._has_bare_letters = False
        self._has_counts = self._find_counts()
        self._notation = self._find_notation()
        self._has_bare_letters = self._find_bare_letters()
        # VLMEvalKit stores a repeated image once, and gives that row's index in the others.
        self._embedded_by_id = {
            (row.file_split, self._id_or_blank(row)): images[0]
            for row in self._rows
            if (images := self._images(row)) and is_embedded(images[0])
        }

    def questions(self, file_split: str) -> Iterator[Question]:
        """Yield the questions of one split's files, and report each bad row as a problem."""
        for row in self._rows:
            try:
                if row.file_split == file_split and (split := self._split(row)) is not None:
                    yield self._question(row, split)
            except ValueError as error:
                self._reading.problems.append(f"{row.location}: {error}")

    def _question(self, row: TableRow, split: str) -> Question:
        id, images, choices = self._id(row), self._images(row), self._choices(row)
        answers, correct_choice = self._resolve_answers(row, choices)
        for_scoring = self._reading.for_scoring
        if len(images) != 1 and not for_scoring:
            count = f"{len(images)} images, and a model takes one" if images else "no image"
            raise ValueError(
                f"question {shortened(id)} has {count}; `where: {{{IMAGE_COUNT}: 1}}` leaves such "
                "rows out"
            )
        # The statistics group questions by image, so one without an image gets a group to itself.
        image = images[0] if images else f"none for {id}"
        if answers.was_split:
            self._note(
                "A bar in an answer separates several; `answer_text` in `columns` would keep it."
            )
        return Question(
            record=row.location,
            id=id,
            image=self._embedded_by_id.get((row.file_split, image), image),
            question=self._text(row, "question") or (UNKNOWN_QUESTION if for_scoring else ""),
            answers=answers.texts,
            weights=answers.weights,
            question_type=self._text(row, "question_type").lower(),
            split=split,
            choices=choices,
            correct_choice=correct_choice,
            explanations=self._explanations(row),
            slices=[self._cell(row, column) for column in self._reading.options.slices],
            for_prompts={name: self._cell(row, name) for name in self._reading.prompt_columns},
        )

    def _require_columns(self, files: Files) -> None:
        filled = self._reading.filled
        needed = [] if self._reading.for_scoring else ["image", "question"]
        splits = {split or split_in(name) for split, tables in files.items() for name in tables}
        if self._reading.needs_answers and not self._has_answers and splits != {"test"}:
            needed.append("answer")
        for role in needed:
            if role not in self._roles:
                raise InputError(
                    f"{self._source}: no column holds the {role}; it has "
                    f"{named(sorted(filled), 40)}. Name it with `columns: {{{role}: …}}`, or "
                    f"--columns {role}=…"
                )
        for column in self._reading.options.slices:
            if column not in {*filled, IMAGE_COUNT, *DERIVED_COLUMNS}:
                hint = nearest_hint(column, filled)
                raise InputError(f"{self._source}: no column '{column}' to slice by; {hint}")

    def _check_prompt_columns(self) -> None:
        """Refuse a column that is absent, or that would give the answer away."""
        filled = self._reading.filled
        answers = {self._roles.get(role) for role in ("answer", *NOTATIONS)}
        answers |= {name for role in ("answer", *NOTATIONS) for name in chain(*NAMES_BY_ROLE[role])}
        for column in self._reading.prompt_columns:
            named_by = f"{self._source}: a prompt holds {{{column}}}"
            if column not in filled:
                raise InputError(f"{named_by}, which is no column; {nearest_hint(column, filled)}")
            if column in answers:
                raise InputError(f"{named_by}, which would tell the model about the answer")
            if column == self._roles.get("explanations"):
                self._note(f"A prompt holds the reference explanations, as {{{column}}}.")

    def _note_columns(self, scanner: RowScanner) -> None:
        """Record which columns were guessed, and which are ignored."""
        if guesses := self._columns.describe_guesses(scanner.given):
            self._note(f"Read {', '.join(guesses)}.")
        unused = self._reading.filled - self._columns.used - {"", *self._reading.named_columns}
        open_roles = NAMES_BY_ROLE.keys() - self._roles.keys()
        self._reading.ignored_columns = [
            name + "".join(f" (not {r})" for r in get_close_matches(name, open_roles, 1, 0.85))
            for name in sorted(map(shortened, unused))
        ]

    def _note(self, note: str) -> None:
        if note not in self._reading.notes:
            self._reading.notes.append(note)

    def _value(self, row: TableRow, role: str) -> Any:
        return row.values.get(self._roles.get(role, ""))

    def _text(self, row: TableRow, role: str) -> str:
        return as_text(self._value(row, role), self._roles.get(role, role))

    def _id(self, row: TableRow) -> str:
        if "id" not in self._roles:
            return str(row.number)
        return as_id(self._value(row, "id"), self._roles["id"])

    def _id_or_blank(self, row: TableRow) -> str:
        try:
            return self._id(row)
        except ValueError:
            return ""

    def _images(self, row: TableRow) -> list[str]:
        columns = (self._roles.get("image", ""), *self._columns.extra_images)
        return [name for column in columns for name in row.images.get(column, ())]

    def _choices(self, row: TableRow) -> Sequence[str]:
        if self._has_bare_letters and "|".join(self._answers(row).texts) in _LETTERS:
            return _LETTERS
        values = [row.values.get(column) for column in self._columns.choice_columns]
        value = values or self._value(row, "choices")
        return () if value is None else read_choices(value, self._roles.get("choices", "choices"))

    def _explanations(self, row: TableRow) -> list[str]:
        if (value := self._value(row, "explanations")) is None:
            return []
        column = self._roles.get("explanations", "")
        is_bare_text = isinstance(value, str) and not value.startswith(TEXT_LIST_OPENINGS)
        if is_bare_text and not column.endswith("s"):
            value = [value]  # A singular column holds one explanation, even with a bar in it.
        return [text for text in as_texts(value, column) if text]

    def _cell(self, row: TableRow, column: str) -> str:
        value = len(self._images(row)) if column == IMAGE_COUNT else row.values.get(column)
        if isinstance(value, SheetText):
            return as_id(value, column)
        return ", ".join(as_texts(as_list(value), column))

    def _find_split_names(self) -> dict[str, str]:
        """Map the split column's values to our names, for files whose names tell no split."""
        values = (self._value(row, "split") for row in self._rows if not row.file_split)
        found = {str(value).strip() for value in values if value is not None}
        chosen = self._reading.options.splits
        if chosen and not found and not any(row.file_split for row in self._rows):
            raise InputError(f"{self._source} has no splits for `splits` to choose among")
        return map_split_names(found, chosen, self._source) if found else {}

    def _split(self, row: TableRow) -> str | None:
        """Return the row's split: empty if nothing tells it, and None if it is not to be read."""
        if row.file_split:
            return row.file_split
        if "split" not in self._roles:
            return "" if self._has_answers else "test"
        written = self._text(row, "split")
        if self._reading.options.splits:
            return self._splits.get(written)
        if not usual_name(written) and self._reading.is_for_training:
            hint = f"{nearest_hint(written, SPLITS)} (`splits` takes other names)"
            raise ValueError(f"unknown split '{shortened(written)}'; {hint}")
        return self._splits.get(written, written)

    def _answers(self, row: TableRow) -> Answers:
        """Return the answers as they are written, so that a choice's letter is still a letter."""
        if "answer_text" in self._roles:
            text = self._text(row, "answer_text")
            return Answers([text] if text else [])
        column = self._roles.get("answer", "")
        if column == "answers" and column not in row.values:  # Some rows may have just one.
            column = "answer"
        answers = read_answers(row.values.get(column), column)
        return expand_counts(answers) if self._has_counts else answers

    def _resolve_answers(self, row: TableRow, choices: Sequence[str]) -> tuple[Answers, int]:
        """Return the answers as texts, and the right choice's index or −1."""
        answers, is_text = self._answers(row), self._notation == "answer_text"
        # A letter or number may have a column to itself, beside one of direct answers.
        has_mark_column = not is_text and self._notation in self._roles
        marks = answers.texts
        if has_mark_column:
            marks = [as_id(self._value(row, self._notation), "answer")]
        if len(marks) != 1 or not marks[0]:
            return answers, -1
        if not choices:  # This is an open question among choice questions.
            return answers if answers.texts else Answers(marks), -1
        index = INDEX_BY_NOTATION[self._notation](marks[0], choices)
        if is_text:
            return answers, index
        if index < 0:
            raise ValueError(f"'{shortened(marks[0])}' is not one of its {len(choices)} choices")
        return answers if has_mark_column and answers.texts else Answers([choices[index]]), index

    def _find_notation(self) -> str:
        """Return how the answers name a choice, as a column's role states it or else by a guess."""
        for notation in reversed(NOTATIONS):
            if notation in self._roles:
                return notation
        if not self._has_choices:
            return "answer_text"
        pairs = [(answer, choices) for answer, choices in self._single_answers() if choices]
        column = self._roles.get("answer", "")
        notation = guess_notation(pairs, column, self._source)
        if notation != "answer_text":
            self._note(f"Read '{column}' as the right choice's {NOTATION_NAMES[notation]}.")
        return notation

    def _find_counts(self) -> bool:
        """Whether weights count people, which one weight above 1 shows for the whole column."""
        for row in self._rows:
            value = self._value(row, "answer")
            spells_weights = isinstance(value, str) and (value[0] == "{" or "|!+" in value)
            if spells_weights or isinstance(value, dict):
                with suppress(ValueError):  # It is reported when the row's question is built.
                    if max(self._answers(row).weights, default=0) > 1:
                        self._note("Read the answers' weights as counts of people.")
                        return True
        return False

    def _find_bare_letters(self) -> bool:
        """Whether this is a log of a choice task that holds the right letters but no choices."""
        if not self._reading.for_scoring or self._has_choices:
            return False
        letter_count = sum(answer in _LETTERS for answer, _ in self._single_answers())
        if letter_count < _MIN_SHARE_OF_LETTERS * len(self._rows):
            return False
        self._note("Where the answer is a letter, replies are read as choices.")
        return True

    def _single_answers(self) -> Iterator[tuple[str, Sequence[str]]]:
        """Yield the answer and the choices of each row that has exactly one answer."""
        for row in self._rows:
            try:
                texts, choices = self._answers(row).texts, self._choices(row)
            except ValueError:  # It is reported when the row's question is built.
                continue
            if len(texts) == 1:
                yield texts[0], choices
