"""The default prompts, and how a template is filled in."""

import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from types import MappingProxyType
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field

from vqalab.data.schema import PROMPT_COLUMN
from vqalab.data.tables.cells import column_name
from vqalab.decoding.settings import ANSWER, EXPLAIN, JOINT, Task
from vqalab.errors import InputError, shortened
from vqalab.settings import Settings
from vqalab.store.keys import AddedLater

PromptName = Literal[Task, "letter"]
"""Each task has a prompt, and so has the request for the letter of a choice."""
LETTER: PromptName = "letter"
Templates = dict[PromptName, str]

PLACEHOLDER = re.compile(r"\{([^\W\d][\w.]*)\}")
BUILT_IN = frozenset({"question", "answer", "objects", "choices", "shots"})
"""Any other placeholder names a column of the table."""

# The first two instructions are LLaVA-1.5's (Liu et al., 2024), which most evaluations have kept.
_SHORT_ANSWER = "Answer the question using a single word or phrase."
_LETTER = (
    "{objects}\n{question}\n{choices}\n"
    "Answer with the option's letter from the given choices directly."
)
CHAT_PROMPTS: Templates = {
    ANSWER: f"{{objects}}\n{{question}}\n{_SHORT_ANSWER}",
    LETTER: _LETTER,
    EXPLAIN: "{objects}\n{question}\nThe answer is: {answer}\nExplain why in one sentence.",
    JOINT: (
        "{objects}\n{question}\nAnswer with a single word or phrase, then write "
        '"because" and explain why in one sentence.'
    ),
}
"""These are for an untuned model that follows instructions."""
PLAIN_PROMPTS: Templates = {
    ANSWER: "{objects} {question}",
    LETTER: _LETTER,
    EXPLAIN: "{objects} {question} {answer}. this is because",
    JOINT: "{objects} {question} answer, and say why.",
}
"""These are for any other untuned model."""
TUNED_PROMPTS: Templates = {
    ANSWER: "{question} {objects}",
    LETTER: _LETTER,
    EXPLAIN: "{question} answer: {answer} {objects}",
    JOINT: "{question} {objects}",
}
"""A finetuned model learns to tell the tasks apart by a token before the prompt."""


class Example(NamedTuple):
    """A question to answer or to explain, with all that goes into its prompt."""

    image_id: str
    """This is the image's digest. With the question and the seed, it decides a sample."""
    question: str
    objects: Sequence[str] = ()
    choices: Sequence[str] = ()
    answer: str = ""
    """QA→E explains this answer."""
    columns: Mapping[str, str] = MappingProxyType({})
    """These are the question's values in further columns of its table."""

    @classmethod
    def of(cls, record: Mapping[str, Any], objects: Sequence[str] = (), answer: str = "") -> Self:
        """Return the example for a row of a part, with whichever columns the row has."""
        columns = {
            name.removeprefix(PROMPT_COLUMN): value
            for name, value in record.items()
            if name.startswith(PROMPT_COLUMN)
        }
        choices = record.get("choices", ())
        return cls(record["image"], record["question"], objects, choices, answer, columns)


class Prompts(Settings):
    """All that decides the text of a model's prompts."""

    prompts: Templates
    most_objects: int
    """A prompt lists at most this many objects."""
    system: Annotated[str | None, AddedLater(None)] = None
    shots: Annotated[Templates, AddedLater({})] = Field(default_factory=dict)
    """This is the text of each prompt's worked examples."""
    keeps_lines: Annotated[bool, AddedLater(False)] = False
    """Without this, a prompt is one line, even if a question has several."""

    @property
    def columns(self) -> list[str]:
        """The table's columns that the templates name."""
        return columns_in(self.prompts)

    @property
    def shows_choices(self) -> bool:
        return any("{choices}" in template for template in self.prompts.values())

    @property
    def stored_columns(self) -> list[str]:
        """The columns of a part that the templates need besides the question."""
        choices = ["choices"] if self.shows_choices else []
        return [*choices, *(PROMPT_COLUMN + name for name in self.columns)]

    def values(self, name: PromptName, example: Example) -> dict[str, str]:
        """Return the text for each placeholder of a template, except for `{objects}`."""
        template = self.prompts[name]
        values = {"question": example.question, "answer": example.answer}
        if "{choices}" in template:
            values["choices"] = lettered(example.choices)
        if "{shots}" in template:
            values["shots"] = self.shots.get(name, "")
        return values | {key: example.columns.get(key, "") for key in columns_in({name: template})}

    def fill(self, name: PromptName, values: Mapping[str, str], objects: Sequence[str]) -> str:
        """Return a prompt's text. A line that held only empty placeholders is left out."""
        listed = ", ".join(objects[: self.most_objects])
        values = {**values, "objects": f"objects: {listed}" if listed else ""}
        lines = []
        for line in self.prompts[name].split("\n"):
            filled = PLACEHOLDER.sub(lambda match: values[column_name(match[1])], line)
            if filled.strip() or not line.strip():
                lines += [" ".join(part.split()) for part in filled.split("\n")]
        return "\n".join(lines).strip() if self.keeps_lines else " ".join(filter(None, lines))

    def text(self, name: PromptName, example: Example) -> str:
        """Return an example's whole prompt."""
        return self.fill(name, self.values(name, example), example.objects)


def columns_in(templates: Templates) -> list[str]:
    """Return the columns of the table that the templates name."""
    names = (name for template in templates.values() for name in PLACEHOLDER.findall(template))
    return sorted(set(map(column_name, names)) - BUILT_IN)


def lettered(choices: Sequence[str]) -> str:
    """Return a line such as "A. red" for each choice."""
    if len(choices) > len(ascii_uppercase):
        first = shortened(choices[0])
        raise InputError(f"a question has {len(choices)} choices ('{first}', …), but 26 letters")
    return "\n".join(map("{}. {}".format, ascii_uppercase, choices))
