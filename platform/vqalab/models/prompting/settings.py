"""The keys of a `model` block that say how a language model is asked. See `docs/prompts.md`."""

from collections.abc import Collection
from typing import Self

from pydantic import Field, field_validator, model_validator

from vqalab.data.objects import ObjectSettings
from vqalab.data.parts import Part
from vqalab.data.tables.cells import column_name
from vqalab.decoding.settings import EXPLAIN
from vqalab.models.prompting.shots import shots_text
from vqalab.models.prompting.templates import (
    BUILT_IN,
    LETTER,
    PLACEHOLDER,
    PromptName,
    Prompts,
    Templates,
    columns_in,
)
from vqalab.settings import Settings

_MAX_LENGTH = 20_000


class PromptSettings(Settings):
    """The settings that every family with prompts has."""

    prompts: Templates = Field(default_factory=dict)
    system: str | None = Field(None, min_length=1, max_length=_MAX_LENGTH)
    """A chat model gets this message before each prompt."""
    shots: int = Field(0, ge=0, le=64)
    """A prompt shows this many questions of train with their answers, drawn by the seed."""
    objects: ObjectSettings | None = None

    @field_validator("prompts")
    @classmethod
    def _check_placeholders(cls, prompts: Templates) -> Templates:
        for name, template in prompts.items():
            if len(template) > _MAX_LENGTH:
                raise ValueError(f"{name} has more than {_MAX_LENGTH:,} characters")
            written = set(PLACEHOLDER.findall(template))
            for word in written - BUILT_IN:
                if column_name(word) in BUILT_IN:
                    raise ValueError(f"{name}: write {{{word}}} as {{{column_name(word)}}}")
            needed = ["question", *{EXPLAIN: ["answer"], LETTER: ["choices"]}.get(name, [])]
            if not written >= set(needed):
                raise ValueError(f"{name} must hold {' and '.join(f'{{{n}}}' for n in needed)}")
            if name != EXPLAIN and written & {"answer", "answers"}:
                raise ValueError(f"{name} would tell the model the answer that it is asked for")
        return prompts

    @model_validator(mode="after")
    def _check_objects_are_shown(self) -> Self:
        for name, template in self.prompts.items():
            if self.objects and "{objects}" not in template:
                raise ValueError(f"prompts: {name} has no {{objects}}, so it would not get them")
        return self

    def needs_train(self) -> bool:
        return self.shots > 0

    def prompt_columns(self) -> tuple[str, ...]:
        """Return the columns of the table that the prompts need, beyond the usual ones."""
        return tuple(columns_in(self.prompts))

    def resolve_prompts(
        self, names: Collection[PromptName], defaults: Templates, train: Part | None, seed: int
    ) -> Prompts:
        """Return the prompts with these names, each with its shots if `train` is given."""
        templates = {name: str((defaults | self.prompts)[name]) for name in names}
        shots = {}
        if train and self.shots:
            shots = {name: shots_text(name, train, self.shots, seed) for name in names}
            for name, template in templates.items():
                templates[name] = template if "{shots}" in template else f"{{shots}}\n\n{template}"
        return Prompts(
            prompts=templates,
            most_objects=self.objects.most if self.objects else 0,
            system=self.system and str(self.system),
            shots=shots,
            keeps_lines=any(map(_has_lines, templates.values())),
        )


def _has_lines(template: str) -> bool:
    return "\n" in template.strip() or "{choices}" in template or "{shots}" in template
