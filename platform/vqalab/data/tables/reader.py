"""Questions from tables. What is guessed is guessed once for all rows, and noted."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from string import ascii_uppercase
from typing import Any

from vqalab.data.schema import DERIVED_COLUMNS, Question
from vqalab.data.tables import answers as notations
from vqalab.data.tables.answers import Answers
from vqalab.data.tables.cells import TEXT_LIST_OPENINGS, Cell, as_id, as_text, as_texts
from vqalab.data.tables.columns import NOTATIONS, SPELLINGS, Columns
from vqalab.data.tables.consistency import require_alike_files, require_rows_left
from vqalab.data.tables.embedded import is_embedded
from vqalab.data.tables.files import Files
from vqalab.data.tables.formats import TableFormat
from vqalab.data.tables.options import SPLITS
from vqalab.data.tables.rows import IMAGE_COUNT, Reading, Row, RowReader
from vqalab.data.tables.splits import our_names, split_in, usual_name
from vqalab.errors import InputError, named, nearest_hint, shortened

_LETTERS = list(ascii_uppercase[:10])
_LEAST_SHARE_OF_LETTERS = 0.8


def read_tables(format: TableFormat, files: Files, reading: Reading) -> list[Iterator[Question]]:
    """The questions of each split's files. Ids need differ only within those."""
    first_pass = RowReader(format, reading)
    rows = list(first_pass.rows(files))
    if not rows:
        return []
    tables = [str(file) for by_name in files.values() for file in by_name.values()]
    source = tables[0] if len(tables) == 1 else f"{tables[0]} and {len(tables) - 1} more"
    require_rows_left(
        rows, [row for row in rows if row.is_wanted], first_pass, reading.options, source
    )
    is_test = all(
        (split or split_in(name)) == "test" for split, by_name in files.items() for name in by_name
    )
    table = _Table(rows, first_pass, reading, source, may_lack_answers=is_test)
    return [table.questions(split) for split in files]


class _Table:
    def __init__(
        self,
        rows: list[Row],
        first: RowReader,
        reading: Reading,
        source: str,
        *,
        may_lack_answers: bool,
    ) -> None:
        self._reading, self._source = reading, source
        needed = {"id", "answer", "choices", "split"} if reading.for_scoring else SPELLINGS
        self._columns = Columns.find(first.filled, first.given, needed, source)
        self._roles = reading.columns = self._columns.by_role
        self._has_choices = "choices" in self._roles or bool(self._columns.letters)
        has_answers = bool(self._roles.keys() & {"answer", *NOTATIONS})
        self._default_split = "" if has_answers else "test"
        self._require_columns(first.filled, lacks_answers=not has_answers and not may_lack_answers)
        require_alike_files(rows, first, self._roles, source)
        self._note_columns(first)
        self._rows = []
        for row in rows:
            if row.is_wanted and first.accepts(IMAGE_COUNT, len(self._images(row))):
                self._rows.append(row)
            else:
                reading.left_out.add(self._id(row, lenient=True))
        require_rows_left(rows, self._rows, first, reading.options, source)  # by `image_count`
        self._splits = self._split_names()
        self._has_counts = self._has_bare_letters = False
        self._has_counts = self._find_counts()
        self._notation = self._find_notation()
        self._has_bare_letters = self._find_bare_letters()
        # VLMEvalKit stores a repeated image once, and gives that row's index in the others.
        self._embedded_by_id = {
            (row.file_split, self._id(row, lenient=True)): images[0]
            for row in self._rows
            if (images := self._images(row)) and is_embedded(images[0])
        }

    def questions(self, file_split: str) -> Iterator[Question]:
        for row in (row for row in self._rows if row.file_split == file_split):
            try:
                if (split := self._split(row)) is not None:
                    yield self._question(row, split)
            except ValueError as error:
                self._reading.problems.append(f"{row.record}: {error}")

    def _question(self, row: Row, split: str) -> Question:
        id, images, choices = self._id(row), self._images(row), self._choices(row)
        answers, correct = self._resolved(row, choices)
        if len(images) != 1 and not self._reading.for_scoring:
            count = f"{len(images)} images, and a model takes one" if images else "no image"
            raise ValueError(
                f"question {shortened(id)} has {count}; `where: {{{IMAGE_COUNT}: 1}}` leaves such "
                "rows out"
            )
        image = images[0] if images else f"none for {id}"  # in the statistics, it then stands alone
        if answers.was_split:
            self._note(
                "A bar in an answer separates several; `answer_text` in `columns` would keep it."
            )
        return Question(
            record=row.record,
            id=id,
            image=self._embedded_by_id.get((row.file_split, image), image),
            question=self._text(row, "question")
            or ("unknown" if self._reading.for_scoring else ""),
            answers=answers.texts,
            weights=answers.weights,
            question_type=self._text(row, "question_type").lower(),
            split=split,
            choices=choices,
            correct_choice=correct,
            explanations=self._explanations(row),
            slices=[self._slice(row, column) for column in self._reading.options.slices],
        )

    def _require_columns(self, filled: set[str], *, lacks_answers: bool) -> None:
        needed = [] if self._reading.for_scoring else ["image", "question"]
        lacking = [role for role in needed if role not in self._roles]
        if role := next(iter(lacking), "answer" if lacks_answers else None):
            raise InputError(
                f"{self._source}: no column holds the {role}; it has {named(sorted(filled), 40)}. "
                f"Name it with `columns: {{{role}: …}}`, or --columns {role}=…"
            )
        for column in set(self._reading.options.slices) - filled - {IMAGE_COUNT, *DERIVED_COLUMNS}:
            hint = nearest_hint(column, filled)
            raise InputError(f"{self._source}: no column '{column}' to slice by; {hint}")

    def _note_columns(self, first: RowReader) -> None:
        if guesses := self._columns.guesses(first.given):
            self._note(f"Read {', '.join(guesses)}.")
        options = self._reading.options
        unread = first.filled - self._columns.read - {"", *options.where, *options.slices}
        lacking = SPELLINGS.keys() - self._roles.keys()
        self._reading.ignored_columns = [
            name + "".join(f" (not {near})" for near in get_close_matches(name, lacking, 1, 0.85))
            for name in sorted(map(shortened, unread))
        ]

    def _note(self, note: str) -> None:
        if note not in self._reading.notes:
            self._reading.notes.append(note)

    def _value(self, row: Row, role: str) -> Any:
        return row.values.get(self._roles.get(role, ""))

    def _text(self, row: Row, role: str) -> str:
        return as_text(self._value(row, role), self._roles.get(role, role))

    def _id(self, row: Row, *, lenient: bool = False) -> str:
        if "id" not in self._roles:
            return str(row.number)
        try:
            return as_id(self._value(row, "id"), self._roles["id"])
        except ValueError:
            if lenient:
                return ""
            raise

    def _images(self, row: Row) -> list[str]:
        columns = (self._roles.get("image", ""), *self._columns.further_images)
        return [name for column in columns for name in row.images.get(column, ())]

    def _choices(self, row: Row) -> Sequence[str]:
        lettered = [row.values.get(column) for column in self._columns.letters]
        value = lettered or self._value(row, "choices")
        if self._has_bare_letters and "|".join(self._answers(row).texts) in _LETTERS:
            return _LETTERS
        return (
            ()
            if value is None
            else notations.read_choices(value, self._roles.get("choices", "choices"))
        )

    def _explanations(self, row: Row) -> list[str]:
        value, column = self._value(row, "explanations"), self._roles.get("explanations", "")
        if value is None:
            return []
        is_one = (
            isinstance(value, str)
            and not column.endswith("s")
            and not value.startswith(TEXT_LIST_OPENINGS)
        )
        return [text for text in as_texts([value] if is_one else value, column) if text]

    def _slice(self, row: Row, column: str) -> str:
        value = len(self._images(row)) if column == IMAGE_COUNT else row.values.get(column)
        if isinstance(value, Cell):
            return as_id(value, column)
        return ", ".join(as_texts(value if isinstance(value, list) else [value], column))

    def _split_names(self) -> dict[str, str]:
        """What each value of the split column means, where the files' names do not tell."""
        unnamed = (self._value(row, "split") for row in self._rows if not row.file_split)
        found = {str(value).strip() for value in unnamed if value is not None}
        chosen = self._reading.options.splits
        if chosen and not found and not any(row.file_split for row in self._rows):
            raise InputError(f"{self._source} has no splits for `splits` to choose among")
        return our_names(found, chosen, self._source) if found else {}

    def _split(self, row: Row) -> str | None:
        """None for a row of a split that is not read."""
        if row.file_split or "split" not in self._roles:
            return row.file_split or self._default_split
        written = self._text(row, "split")
        if self._reading.options.splits:
            return self._splits.get(written)
        if not usual_name(written) and not self._reading.for_scoring:
            hint = f"{nearest_hint(written, SPLITS)} (`splits` takes other names)"
            raise ValueError(f"unknown split '{shortened(written)}'; {hint}")
        return self._splits.get(written, written)

    def _answers(self, row: Row) -> Answers:
        if "answer_text" in self._roles:
            return Answers([text] if (text := self._text(row, "answer_text")) else [])
        column = self._roles.get("answer", "")
        if column == "answers" and column not in row.values:  # some rows may have just one
            column = "answer"
        answers = notations.read_answers(row.values.get(column), column)
        return notations.as_counted(answers) if self._has_counts else answers

    def _resolved(self, row: Row, choices: Sequence[str]) -> tuple[Answers, int]:
        """The answers as texts, and the right choice's place, where the row tells it."""
        answers, position = self._answers(row), notations.POSITION_BY_NOTATION[self._notation]
        is_apart = self._notation in self._roles and self._notation != "answer_text"
        marks = [as_id(self._value(row, self._notation), "answer")] if is_apart else answers.texts
        if len(marks) != 1 or not marks[0]:
            return answers, -1
        if not choices:  # an open question among choice questions
            return answers if answers.texts else Answers(marks), -1
        if (correct := position(marks[0], choices)) < 0:
            if self._notation == "answer_text":
                return answers, -1
            raise ValueError(f"'{shortened(marks[0])}' is not one of its {len(choices)} choices")
        keeps_texts = answers.texts and (is_apart or self._notation == "answer_text")
        return answers if keeps_texts else Answers([choices[correct]]), correct

    def _find_notation(self) -> str:
        stated = [name for name in NOTATIONS[::-1] if name in self._roles]
        pairs = list(self._lone_answers()) if self._has_choices and not stated else []
        pairs = [(answer, choices) for answer, choices in pairs if choices]
        column = self._roles.get("answer", "")
        notation = stated[0] if stated else notations.guess_notation(pairs, column, self._source)
        if pairs and notation != "answer_text":
            self._note(
                f"Read '{column}' as the right choice's {notations.NOTATION_NAMES[notation]}."
            )
        return notation

    def _find_counts(self) -> bool:
        """Whether weights count people, which one weight above 1 shows for the whole column."""
        for row in self._rows:
            value = self._value(row, "answer")
            if isinstance(value, dict) or (
                isinstance(value, str) and (value[0] == "{" or "|!+" in value)
            ):
                with suppress(ValueError):  # reported when its question is made
                    if max(self._answers(row).weights, default=0) > 1:
                        self._note("Read the answers' weights as counts of people.")
                        return True
        return False

    def _find_bare_letters(self) -> bool:
        """A log of a choice task may hold the right letters, and not the choices."""
        if not self._reading.for_scoring or self._has_choices:
            return False
        letters = sum(answer in _LETTERS for answer, _ in self._lone_answers())
        if letters < _LEAST_SHARE_OF_LETTERS * len(self._rows):
            return False
        self._note("Where the answer is a letter, replies are read as choices.")
        return True

    def _lone_answers(self) -> Iterator[tuple[str, Sequence[str]]]:
        """Of the rows that have exactly one, with their choices."""
        for row in self._rows:
            try:
                texts, choices = self._answers(row).texts, self._choices(row)
            except ValueError:  # reported when its question is made
                continue
            if len(texts) == 1:
                yield texts[0], choices
